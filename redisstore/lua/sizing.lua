-- How much of the bucket each node may lease.
--
-- The limit rests on one function here: affordableLease never raises the leases above one
-- bucket. The rest keeps the promise that no call is refused early, by bounding what can sit
-- in pools that a caller on another node cannot reach.

-- Leases together take at most this much of the rate. The rest serves nodes that have no lease yet.
local LEASED_RATE = 0.99
-- Caps together are advised this much of the burst. The rest collects the refill
-- while rates move from node to node.
local LEASED_BURST = 0.7
-- Caps together never exceed this much of the tokens left, plus this many TTLs of
-- refill. A call can then be refused only when a central bucket would be within the
-- promised slack of empty, since the count of `used` lags by 0.7 TTL more.
local LEASED_OF_LEFT, LEASED_OF_REFILL = 0.04, 0.4
-- Only this much of that is advised, so that a node whose part grows need not wait for others to shrink.
local ADVISED_BUDGET = 0.9

-- A pool whose rate yields this part of its demand needs a cap only for runs of calls: this
-- many calls, or this part of a TTL's demand. More would strand tokens when its demand falls.
local RATED_DEMAND, RATED_CAP_CALLS, RATED_CAP_TTLS = 1 / 4, 10, 1 / 12
-- But this part of the burst would not be missed, and a larger cap saves syncs as demand rises.
local UNMISSED_BURST = 1 / 256

-- While leases need less than this part of the rate, each gets up to this many times its
-- demand. Its pool then stays full, and so has the whole cap ready when a surge comes.
local SPARE_RATE, SPARE_MARGIN = 0.5, 2.5

-- The spare tokens are split in a part for each lease, up to this many parts. A grant is
-- at most one of them, but may always be this many calls, or this part of a TTL's demand.
local GRANT_PARTS, GRANT_CALLS, GRANT_TTLS = 8, 8, 1 / 32

-- On a burst up to this, a client within half of the limit is never refused. Until a
-- key is shown to go faster, the unleased slice stays large enough to serve such a
-- client alone: it keeps half of the rate and, to allow for calls that bunch up on
-- their way here, a little over half of the burst.
local SMALL_BURST = 256 -- as smallBurst in localcache
local KEPT_RATE, KEPT_BURST = 0.5, 0.55
-- The pace is judged over this many refills of the burst, or a TTL if that is longer.
local PACE_REFILLS = 8
-- Traffic that has gone on for this many refills is more than one burst.
local LASTING_REFILLS = 2

-- The demand of nodes with no lease is averaged over this many TTLs.
local COLD_MEMORY = 4
-- Under this many tokens a TTL, that demand counts as none.
local NO_DEMAND = 0.01
-- Such nodes stay away from an empty bucket for up to ASIDE_TTLS. What is set aside for them
-- is at most ASIDE_ROOM of the room, and the extra call at most ASIDE_SLOW of a TTL's refill.
local ASIDE_TTLS, ASIDE_ROOM, ASIDE_SLOW = 1 / 4, 1 / 4, 1 / 10

local function keptForHalf(bucket) return inForce(bucket).burst <= SMALL_BURST and bucket.busy == 0 end

-- Decides whether a key with a small burst is busy, which frees all of it for leases.
-- That takes proof that its calls do not fit half of the limit. The nodes' estimates
-- are no proof, since demand that moves is counted twice for a moment.
local function notePace(bucket, request, tokens)
  local rate, burst = usableLimit(bucket)
  if inForce(bucket).burst > SMALL_BURST then return end
  local window = max(request.ttl, PACE_REFILLS * burst / max(rate, EPSILON) * SECOND)
  if bucket.paceSince == 0 or bucket.at - bucket.paceSince > window then
    bucket.paceSince, bucket.paceTokens = bucket.at, 0
  else
    bucket.paceTokens = bucket.paceTokens + tokens
  end
  local tooMany = bucket.paceTokens > KEPT_BURST * (burst + rate * (bucket.at - bucket.paceSince) / SECOND)
  -- A client within the half leaves the level at half of the burst, less the caps, and less
  -- the grants that refill them. It never leaves it under the margin that is kept beyond the half.
  local tooLow = inForce(bucket).level < max((KEPT_BURST - 0.5) * burst, (1 - KEPT_BURST) * burst - 2 * bucket.caps)
  -- One burst by a client that then waits as it is told is not worth leasing for.
  local lasting = rate * (bucket.at - bucket.paceSince) / SECOND > LASTING_REFILLS * burst
  if bucket.demand + bucket.coldDemand < KEPT_RATE * rate then
    bucket.busy = 0
  elseif (tooMany or tooLow) and (request.pressed or lasting) then
    bucket.busy = 1
  end
end

local function noteColdDemand(bucket, request, idle, asked)
  local memory = COLD_MEMORY * request.ttl
  bucket.coldDemand = bucket.coldDemand * math.exp(-min(idle / memory, 100))
  if not request.demand and bucket.rates > 0 then bucket.coldDemand = bucket.coldDemand + asked * SECOND / memory end
end

-- Returns the most that all leases together may have as caps and as rates, and the
-- level below which no tokens are granted. A fixed lease size is the user's choice,
-- and only the limit bounds it.
local function leaseBudget(bucket, request)
  local rate, burst = usableLimit(bucket)
  if request.fixed then return burst, 0, 0 end
  local left = max(0, inForce(bucket).level + bucket.caps)
  local caps = LEASED_OF_LEFT * left + LEASED_OF_REFILL * rate * request.ttl / SECOND
  -- A rate that yields less than a call in a TTL would save no round trip.
  if rate * request.ttl / SECOND < (request.cost or 1) then rate = 0 end
  if keptForHalf(bucket) then
    return min(caps, (1 - KEPT_BURST) * burst), (1 - KEPT_RATE) * rate, KEPT_BURST * burst
  end
  return caps, LEASED_RATE * rate, 0
end

-- Where no rate is leased, whole caps make whole grants, which keeps a quota free of rounding.
local function roundCap(cap, rates) return rates > 0 and cap or floor(cap) end

-- Returns the node's fair cap and rate. Its part is that of the fleet's demand, so that
-- each node admits the same fraction of its calls. Half of the caps go by head count,
-- because a light node needs more cap for each call than a heavy one.
local function fairLease(bucket, request, lease)
  local _, burst = usableLimit(bucket)
  local caps, rates = leaseBudget(bucket, request)
  local part = lease.demand / (bucket.demand + bucket.coldDemand)
  local cap = request.fixed and burst / (bucket.leases + 1) or min(ADVISED_BUDGET * caps, LEASED_BURST * burst) * (part + 1 / bucket.leases) / 2
  -- Where there is room for every node to have the least cap that is of use, each may.
  if not request.fixed and min(caps, LEASED_BURST * burst) / bucket.leases >= request.leastCap then cap = max(cap, request.leastCap) end
  if rates * part >= RATED_DEMAND * lease.demand then
    local forRuns = max(RATED_CAP_CALLS * request.cost, RATED_CAP_TTLS * lease.demand * request.ttl / SECOND)
    cap = min(cap, max(forRuns, UNMISSED_BURST * burst))
  end
  cap = roundCap(min(cap, request.wantCap), rates)
  if cap < request.leastCap then return 0, 0 end
  local wanted = request.wantRate and max(request.wantRate, min(SPARE_MARGIN * lease.demand, SPARE_RATE * rates * part)) or 0
  return cap, min(wanted, rates * part)
end

-- Returns what a lease can be raised to now, which is less than its fair size while
-- other nodes still hold more than theirs. No node takes over half of the room that is left.
local function affordableLease(bucket, request, lease, cap, rate)
  local _, burst = usableLimit(bucket)
  local caps, rates = leaseBudget(bucket, request)
  local otherCaps = bucket.caps - lease.cap
  cap = roundCap(min(cap, caps - otherCaps, (burst - otherCaps) / 2), rates)
  cap = max(lease.cap, cap >= request.leastCap and cap or 0)
  -- A client who waits as it is told finds the refill of an empty bucket here, on any node.
  if not request.pressed and inForce(bucket).level + EPSILON < ceil(request.cost) then rate = min(rate, lease.rate) end
  return cap, max(lease.rate, cap >= request.leastCap and min(rate, rates - bucket.rates + lease.rate) or 0)
end

-- Returns the most that one sync is granted of the spare tokens. As a bucket runs low
-- the grants shrink, so that its last tokens stay where every node can reach them.
local function largestGrant(bucket, request, spare)
  if request.fixed then return spare end
  local _, room = unleased(bucket)
  local least = max(GRANT_CALLS * request.cost, GRANT_TTLS * request.demand * request.ttl / SECOND)
  return max(inForce(bucket).level - room, ceil(least), floor(spare / min(bucket.leases, GRANT_PARTS)))
end

-- Returns the tokens that a node with a lease must leave for those that have none: what
-- their part of the rate yields while they stay away, and one call more.
local function setAside(bucket, request)
  local demand = bucket.coldDemand + bucket.unserved
  if demand * request.ttl / SECOND < NO_DEMAND or keptForHalf(bucket) and not request.fixed then return 0 end
  local _, room = unleased(bucket)
  local perTTL = usableLimit(bucket) * request.ttl / SECOND
  local theirs = perTTL * demand / (bucket.demand + bucket.coldDemand)
  return floor(min(theirs * ASIDE_TTLS + min(1, perTTL * ASIDE_SLOW), room * ASIDE_ROOM))
end

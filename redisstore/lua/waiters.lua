-- Callers who wait for their tokens.
--
-- A waiter whose tokens will be here soon gets a turn: its tokens are spent now, into
-- debt, and it is told how long to sleep. A waiter that cannot have a turn starts a
-- drain: nobody else gets tokens or a longer lease until it fits, so that small calls
-- cannot starve it.

-- Turns are given up to a TTL ahead, so that a pause or an override binds within one. No lease
-- grows until they are paid for, so beside leased rates they reach only LEASED_HORIZON of a TTL.
local LEASED_HORIZON = 1 / 4
-- A turn is at most a TTL away and a TTL of refill large, so all turns end within this many TTLs.
local TURN_TTLS = 2
-- While leases are in the way a node asks again every OFTEN of a TTL, since they may go back at
-- any time. Otherwise it asks every SELDOM, which keeps its drain alive and brings it news.
local OFTEN, SELDOM = 1 / 16, 1 / 2

-- Gives the next waiters turns, in order, that are at most `horizon` away. A turn can
-- go unused, so only a waiter who wants at most a TTL of refill gets one ahead of time.
local function giveTurns(bucket, request, turns, horizon)
  local tokens, largest, kept = 0, usableLimit(bucket) * request.ttl / SECOND, reserved(bucket)
  for i = #turns + 1, #request.wait do
    local waiter, _, room = request.wait[i], unleased(bucket)
    local delay = timeToHold(bucket, waiter.n + kept)
    if waiter.n > room + EPSILON or delay > min(horizon, waiter.patience) or delay > 0 and waiter.n > largest + EPSILON then break end
    spendLater(bucket, waiter.n, delay, TURN_TTLS * request.ttl)
    turns[i], tokens = delay, tokens + waiter.n
  end
  return tokens
end

-- The oldest waiter in the fleet owns the drain. Its node renews it at every sync.
local function yieldDrain(bucket, request)
  local older = request.wait and bucket.at - request.wait[1].waited < bucket.drainSince
  if older or request.node and bucket.drainId == tonumber(request.node, 16) then bucket.drainUntil = 0 end
end

-- Starts a drain for the first waiter that has no turn, unless it cannot be served in time.
local function startDrain(bucket, request, first)
  local waiter, ledger = request.wait[first], inForce(bucket)
  local short = waiter.n - ledger.level - bucket.caps - bucket.withheld
  if waiter.n > ledger.burst or short * SECOND > ledger.rate * waiter.patience then return end
  bucket.drainUntil, bucket.drainSince = bucket.at + request.ttl, bucket.at - waiter.waited
  bucket.drainId, bucket.drainTokens = tonumber(request.node, 16), 0
  for i = first, #request.wait do bucket.drainTokens = bucket.drainTokens + request.wait[i].n end
end

-- Books the waiters that could not be served at once. It returns the tokens spent on
-- their turns, and when the node should ask again for the rest.
local function queueWaiters(bucket, request, turns, refusing, rateRose)
  local often, seldom = floor(OFTEN * request.ttl), floor(SELDOM * request.ttl)
  if refusing then
    local wait = inForce(bucket).burst > 0 and timeToHold(bucket, request.wait[1].n) or seldom
    return 0, min(seldom, max(often, bucket.pausedUntil - bucket.at, wait))
  end
  -- The node asks again as soon as the recall that this sync brings on is complete.
  if reserved(bucket) > 0 then return 0, seldom end
  -- A new leased rate will serve them, or can be had once the debt is paid.
  if rateRose or not request.reserve then return 0, min(seldom, timeToHold(bucket, 0)) end

  local horizon = bucket.rates > 0 and LEASED_HORIZON * request.ttl or request.ttl
  local spent = giveTurns(bucket, request, turns, min(horizon, wholeUntil(bucket) - bucket.at))
  local waiter = request.wait[#turns + 1]
  if not waiter then return spent, 0 end
  startDrain(bucket, request, #turns + 1)
  if bucket.caps > 0 then return spent, often end
  -- A waiter that can have a turn asks when that is well within the horizon.
  local wait = timeToHold(bucket, waiter.n)
  if waiter.n <= usableLimit(bucket) * request.ttl / SECOND + EPSILON then wait = max(0, wait - floor(horizon / 2)) end
  return spent, min(seldom, wait)
end

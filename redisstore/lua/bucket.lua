-- The bucket's arithmetic. Every change to a ledger's counts is in this file or, when a
-- limit changes or two buckets merge, in limits.lua.
--
-- A bucket keeps a ledger for the limit in force, and one for each limit that may
-- come back: the nodes' own limit beneath an override, and larger limits that the
-- nodes have lowered. Every token is booked in all of them. The last is in force.
--
-- A ledger counts the same tokens in two ways, and each way is safe by itself.
--
-- `level` treats leases as slices of the bucket. It refills at the rate less the
-- leased rates, up to the burst less the leased caps. The slices add up to one
-- bucket, so the limit holds. But it never learns of refill that overflowed one
-- node's pool while other parts of the bucket had room for it.
--
-- `used` is how far one central bucket would be from full. Nodes report what their
-- pools admitted, and `exposure` is the most that they can hold or have admitted
-- without a report. So burst - used - exposure tokens are surely free. This count
-- loses nothing, but it lags by up to a TTL of the leased rates.
--
-- reconcile takes the better of the two. On a bucket that refills in a moment that
-- is nearly always the level, and on a slow one it makes the bucket exact.

local function inForce(bucket) return bucket.ledgers[#bucket.ledgers] end

-- A warm-up starts at a third of the rate and of the burst.
local WARM_START = 1 / 3

local function warmFraction(bucket, at)
  if at >= bucket.warmAt then return 1 end
  return 1 - (1 - WARM_START) * (bucket.warmAt - at) / bucket.warm
end

-- Returns the rate and the burst that can be used now, which a warm-up reduces.
local function usableLimit(bucket)
  local ledger = inForce(bucket)
  return ledger.rate * warmFraction(bucket, bucket.at), max(0, ledger.burst - bucket.withheld)
end

-- Returns the rate and the room of the unleased slice.
local function unleased(bucket)
  local rate, burst = usableLimit(bucket)
  return max(0, rate - bucket.rates), max(0, burst - bucket.caps)
end

-- Returns how long the unleased slice takes to hold n tokens.
local function timeToHold(bucket, n)
  local short, free = n - inForce(bucket).level, unleased(bucket)
  if short <= EPSILON then return 0 end
  local wait = short / free * SECOND
  if bucket.withheld > 0 then
    local left = bucket.warmAt - bucket.at
    wait = short / (free / SECOND + bucket.withheld / left)
    if wait > left then wait = (short - bucket.withheld) / free * SECOND end
  end
  return min(FOREVER, ceil(wait))
end

-- A waiter's turn is booked now and admitted later, so the bucket must not count as
-- refilled in between. This returns how far from full those turns keep a ledger.
local function usedByTurns(bucket, ledger)
  return ledger.rate * max(0, bucket.turnsEnd - bucket.at) / SECOND
end

-- Improves each count of each ledger by the other, and cuts the level to its room.
-- A ledger with a burst of 0 blocks the key, and keeps its level for afterwards.
local function reconcile(bucket)
  for i = 1, #bucket.ledgers do
    local ledger = bucket.ledgers[i]
    if ledger.burst > 0 then
      local burst = ledger.burst - bucket.withheld
      local room = burst - bucket.caps
      -- Leases from before a lowered limit may exceed it until they end. That is no debt.
      if i == #bucket.ledgers then room = max(0, room) end
      ledger.level = min(room, max(ledger.level, burst - ledger.used - bucket.exposure))
      ledger.used = min(ledger.used, max(0, burst - ledger.level, usedByTurns(bucket, ledger)))
    end
  end
end

-- Refills every ledger up to a time before which no lease or override ends.
local function flow(bucket, to)
  if to == bucket.at then return end
  if bucket.at < bucket.standing and bucket.standing < to then flow(bucket, bucket.standing) end
  local seconds, fraction = (to - bucket.at) / SECOND, warmFraction(bucket, (bucket.at + to) / 2)
  if bucket.standing > 0 and bucket.standing <= bucket.at and bucket.sharesIdle == 0 then fraction = 1 - STANDING_RATE end
  -- The tokens that a warm-up withholds are released evenly until it ends.
  local released = bucket.withheld
  if to < bucket.warmAt then released = released * (to - bucket.at) / (bucket.warmAt - bucket.at) end
  for i = 1, #bucket.ledgers do
    local ledger = bucket.ledgers[i]
    local rate = ledger.rate * fraction
    local free = rate - bucket.rates
    if i == #bucket.ledgers then free = max(0, free) end
    if ledger.burst > 0 then
      ledger.level, ledger.used = ledger.level + free * seconds + released, max(0, ledger.used - rate * seconds)
    end
    ledger.forgiven = max(0, ledger.forgiven - ledger.forgivenRate * seconds)
    ledger.prepaid = max(0, ledger.prepaid - rate * seconds)
  end
  bucket.at, bucket.withheld = to, bucket.withheld - released
  bucket.exposure = bucket.exposure + bucket.rates * seconds
  reconcile(bucket)
end

-- Moves tokens from a pool to the unleased slice, or if negative the other way.
-- They are not used up, so only the level changes.
local function moveToLevel(bucket, tokens)
  for _, ledger in ipairs(bucket.ledgers) do ledger.level = ledger.level + tokens end
end

-- A refund can reach the store before the report of the tokens that it refunds, and find the
-- ledger full. The ledger remembers such tokens as `prepaid`, and takes them off what it
-- books next. They cannot be more than pools may have admitted without a report.
local function prepay(bucket, ledger, tokens)
  if tokens > 0 then ledger.prepaid = min(ledger.prepaid + tokens, bucket.exposure) end
end

-- Changes how much a ledger has used.
--
-- A lowered limit or a reset can leave more tokens than the burst holds.
-- Pools may have admitted some of those already, and not have said so yet. So the
-- ledger remembers how many were `cut` off and when, and tokens that were admitted
-- from a time before then come out of those first. Say that a quota with 6,500 left is
-- lowered to 3,000, which cuts off 3,500. A node then reports 200 that it admitted earlier.
-- There were really 6,300, so the cut becomes 3,300 and 3,000 are still left.
--
-- Likewise, tokens that were admitted under an override that has ended, at `forgivenAt`,
-- may empty the ledger but put it in no debt.
local function use(bucket, ledger, tokens, since)
  local paid = min(max(0, tokens), ledger.prepaid)
  ledger.prepaid, tokens = ledger.prepaid - paid, tokens - paid
  if tokens > 0 and since < ledger.cutAt then
    local absorbed = min(tokens, ledger.cut)
    ledger.cut, tokens = ledger.cut - absorbed, tokens - absorbed
  end
  if since < ledger.forgivenAt then
    local forgiven = max(0, tokens - max(0, ledger.burst - ledger.used))
    ledger.forgiven, tokens = ledger.forgiven + forgiven, tokens - forgiven
  end
  prepay(bucket, ledger, -tokens - ledger.used)
  ledger.used = max(0, ledger.used + tokens)
end

-- Books tokens that a pool has admitted since a time, or if negative was refunded.
local function bookUsed(bucket, tokens, since)
  for _, ledger in ipairs(bucket.ledgers) do use(bucket, ledger, tokens, since) end
  if bucket.overrideUntil > 0 then bucket.overrideSpent = max(0, bucket.overrideSpent + tokens) end
end

-- Spends tokens of the unleased slice, into debt if need be. A negative count is a refund.
local function spend(bucket, tokens)
  if tokens == 0 then return end
  moveToLevel(bucket, -tokens)
  bookUsed(bucket, tokens, bucket.at)
  reconcile(bucket)
end

-- Spends the tokens of a waiter whose turn comes after a delay.
local function spendLater(bucket, tokens, delay, longestQueue)
  spend(bucket, tokens)
  if delay == 0 then return end
  -- turnsEnd is when the refill will have made up for all turns, each counted from its own
  -- time. So `used` must not fall to 0 before this one is admitted and refilled.
  local ends = max(bucket.turnsEnd, bucket.at + delay) + ceil(tokens / inForce(bucket).rate * SECOND)
  bucket.turnsEnd = min(ends, bucket.at + longestQueue)
  for i = 1, #bucket.ledgers do
    local ledger = bucket.ledgers[i]
    ledger.used = max(ledger.used, min(usedByTurns(bucket, ledger), inForce(bucket).used + ledger.rate * delay / SECOND))
  end
end

-- After an outage the nodes all come back within this time, and share what has been paid for.
local RETURN_TIME = 10 * SECOND

-- Begins a new stretch of paid time. The longest of the recent ones is kept beside it, from
-- `longFrom` to `longTo`, or one caller who gave up would make the ledger forget a whole outage.
local function startPaidStretch(ledger, from)
  if ledger.paidTo - ledger.paidFrom >= ledger.longTo - ledger.longFrom or ledger.longTo + RETURN_TIME <= from then
    ledger.longFrom, ledger.longTo = ledger.paidFrom, ledger.paidTo
  end
  ledger.paidFrom, ledger.paidTo = from, from
end

-- Returns what is left of some unused tokens once they have paid for the refill that may
-- have overflowed between two times.
--
-- Refill overflows only once, however many nodes had unused tokens meanwhile. So the
-- ledger remembers a stretch of time whose refill has been deducted already, from `paidFrom`
-- to `paidTo`, and other tokens pay only for the time outside it. Tokens pay for the earliest time
-- that they can, since they would have been the first to overflow.
local function lessOverflow(ledger, tokens, from, to)
  local perTime = ledger.rate / SECOND
  if perTime == 0 or to <= from then return tokens end
  if from > ledger.paidTo then startPaidStretch(ledger, from) end
  local paidEarlier = max(0, min(ledger.paidFrom, ledger.longTo) - max(from, ledger.longFrom))
  tokens = tokens - perTime * (max(0, ledger.paidFrom - from) - paidEarlier)
  if tokens <= 0 then return 0 end
  local due = perTime * max(0, to - ledger.paidTo)
  ledger.paidFrom = min(ledger.paidFrom, from)
  ledger.paidTo = tokens >= due and max(to, ledger.paidTo) or ledger.paidTo + floor(tokens / perTime)
  return tokens - due
end

-- Takes back tokens that were booked as spent at a time, and never used.
--
-- Had they stayed in the bucket, it might have been full since. Refill would then have
-- overflowed, and others may have spent that refill instead. That is at most the rate times
-- the time up to the bucket's last write, so the rest can come back. Nobody has spent
-- anything since that write, so for that time the cut to the burst is enough. On a quota
-- all of the tokens come back. None can if they were booked before `cutAt`, since the
-- bucket was full or refilled faster then.
local function restore(bucket, tokens, bookedAt, lastWrite)
  if tokens <= 0 then return end
  for i = 1, #bucket.ledgers do
    local ledger = bucket.ledgers[i]
    local back = bookedAt >= ledger.cutAt and lessOverflow(ledger, tokens, bookedAt, lastWrite) or 0
    if back > 0 then
      -- The tokens must leave room for the turns that have yet to be admitted.
      local turns = usedByTurns(bucket, ledger)
      local ceiling = turns > 0 and ledger.burst - bucket.withheld - bucket.caps - turns or FOREVER
      ledger.level = max(ledger.level, min(ledger.level + back, ceiling))
      -- If the ledger is too full for them, and not from refill, they were granted or a refund has taken their place.
      local over = max(0, back - ledger.used - ledger.rate * (bucket.at - lastWrite) / SECOND)
      if i == #bucket.ledgers and bucket.at < bucket.creditUntil then
        bucket.credit = bucket.credit + over
      else
        prepay(bucket, ledger, over)
      end
      ledger.used = max(ledger.used - back, min(ledger.used, turns))
    end
  end
  bucket.overrideSpent = max(0, bucket.overrideSpent - tokens)
  reconcile(bucket)
end

-- Starts a warm-up. It withholds all but a third of the burst, or all but the first
-- call if that is larger. The tokens stay in the bucket, and flow releases them.
local function startWarmUp(bucket, firstCall)
  local ledger = inForce(bucket)
  bucket.warmAt = bucket.at + bucket.warm
  if ledger.burst == 0 then return end
  local more = max(0, ledger.level - max(ledger.burst * WARM_START, firstCall))
  bucket.withheld = bucket.withheld + more
  moveToLevel(bucket, -more)
end

-- Returns the most that a lease's pool can hold, or have admitted without a report.
local function exposureOf(bucket, lease)
  return lease.tokens + lease.rate * (bucket.at - lease.syncedAt) / SECOND
end

-- Adds a lease to the bucket's sums, or with a sign of -1 takes it out.
local function countLease(bucket, lease, sign)
  bucket.leases = bucket.leases + sign
  bucket.caps = max(0, bucket.caps + sign * lease.cap)
  bucket.rates = max(0, bucket.rates + sign * lease.rate)
  bucket.demand = max(0, bucket.demand + sign * lease.demand)
  bucket.exposure = max(0, bucket.exposure + sign * exposureOf(bucket, lease))
  if lease.cap == 0 then bucket.unserved = max(0, bucket.unserved + sign * lease.demand) end
end

local function clearLeaseSums(bucket)
  bucket.leases, bucket.caps, bucket.rates, bucket.demand, bucket.unserved, bucket.exposure = 0, 0, 0, 0, 0, 0
end

-- Ends a lease whose node has not said what became of it, so all of it counts as spent.
local function writeOff(bucket, lease)
  bookUsed(bucket, exposureOf(bucket, lease), lease.syncedAt)
  countLease(bucket, lease, -1)
  if bucket.leases == 0 then clearLeaseSums(bucket) end -- of their rounding errors
end

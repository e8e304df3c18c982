-- Changes of limit: the nodes' own, overrides and resets.
--
-- A raised burst can be spent at once, and a lowered one cuts the bucket to it. The
-- ledger of the limit that was replaced goes on counting if that limit may come back,
-- so that the key then has what it would have had, less what was admitted meanwhile.

-- The largest burst, as MaxTokens in localcache. An Unlimited override has it.
local LARGEST_BURST = 1e15
-- The level of a key for which no node has named a limit yet: it is full, whatever the burst.
local FULL = LARGEST_BURST
-- A key remembers this many larger limits. With more, it forgets those in the middle.
local MAX_LARGER_LIMITS = 3

local function newLedger(rate, burst, level, used)
  return {
    rate = rate, burst = burst, level = level, used = used,
    prepaid = 0, cut = 0, cutAt = 0, forgiven = 0, forgivenAt = 0, forgivenRate = 0,
    paidFrom = 0, paidTo = 0, longFrom = 0, longTo = 0,
  }
end

-- Returns the ledger of the nodes' own limit.
local function ownLedger(bucket)
  return bucket.ledgers[#bucket.ledgers - (bucket.overrideUntil > 0 and 1 or 0)]
end

-- Returns until when the bucket has all of the limit, which is 0 while the fleet holds the standing lease.
local function wholeUntil(bucket)
  if bucket.standing == 0 then return FOREVER end
  local own = ownLedger(bucket)
  return max(0, bucket.standing - closingTime(own.rate, own.burst))
end

-- Returns the tokens that the bucket keeps from callers, because nodes may admit them from their shares.
local function reserved(bucket)
  if bucket.at < wholeUntil(bucket) then return 0 end
  local own = ownLedger(bucket)
  return standingCap(own.rate, own.burst)
end

-- Books the tokens that the nodes' shares lack. They were admitted under the nodes' own limit,
-- so a smaller override loses only what that limit no longer covers. No share of a limit
-- can lack more than half of its burst, whatever was admitted under a larger one before it.
-- That larger limit may come back, so the rest is remembered for as long as a share takes to refill.
local function bookShares(bucket, tokens)
  local own = ownLedger(bucket)
  local ownLeft = own.level - tokens
  for i, ledger in ipairs(bucket.ledgers) do
    local taken = min(tokens, STANDING_BURST * ledger.burst)
    if i == #bucket.ledgers and ledger.burst < own.burst then taken = max(0, min(tokens, ledger.level - max(0, ownLeft))) end
    if ledger.burst > 0 then ledger.level, ledger.used = ledger.level - taken, ledger.used + taken end
    if ledger == own and taken < tokens then
      own.forgiven = own.forgiven + tokens - taken
      own.forgivenRate = max(own.forgivenRate, own.rate, own.forgiven * SECOND / LONGEST_REFILL)
    end
  end
  reconcile(bucket)
end

-- Opens a ledger for a new limit, going on from another.
local function derive(bucket, from, rate, burst)
  local ledger = newLedger(rate, burst, from.level, from.used)
  ledger.prepaid, ledger.cut, ledger.cutAt = from.prepaid, from.cut, from.cutAt
  ledger.forgiven, ledger.forgivenAt, ledger.forgivenRate = from.forgiven, from.forgivenAt, from.forgivenRate
  if burst == 0 then return ledger end
  if from.burst == 0 then
    ledger.level = min(from.level, burst)
    ledger.used = burst - ledger.level
  elseif burst >= from.burst then
    local usedAlready = min(burst - from.burst, from.forgiven)
    ledger.level = from.level + (burst - from.burst) - usedAlready
    ledger.used, ledger.forgiven = from.used + usedAlready, from.forgiven - usedAlready
  else
    local left = from.burst - from.used
    ledger.used = max(0, burst - left)
    if left > burst then ledger.cut, ledger.cutAt = from.cut + left - burst, bucket.at end
  end
  if rate < from.rate then
    ledger.cutAt = bucket.at -- more may have overflowed before now than restore would reckon
    -- The turns of waiters were debt for under a TTL at the old rate, and must not
    -- become a long one at the new.
    ledger.level = max(ledger.level, min(0, ledger.level + usedByTurns(bucket, from)))
  end
  return ledger
end

-- Keeps a ledger from having more than it would if it were derived from another.
local function boundBy(bucket, ledger, other)
  local bound = derive(bucket, other, ledger.rate, ledger.burst)
  ledger.level, ledger.used = min(ledger.level, bound.level), max(ledger.used, bound.used)
end

-- A warm-up withholds a part of one burst, which means nothing under another.
local function releaseWithheld(bucket)
  moveToLevel(bucket, bucket.withheld)
  bucket.withheld = 0
end

local function holdsMore(ledger, rate, burst)
  return ledger.burst > burst or ledger.burst == burst and ledger.rate > rate
end

local function setOwnLimit(bucket, rate, burst)
  releaseWithheld(bucket)
  local ledgers = bucket.ledgers
  local override = bucket.overrideUntil > 0 and table.remove(ledgers)
  local from = table.remove(ledgers)
  -- Every remembered limit that the new one reaches comes back.
  while #ledgers > 0 and (from.burst == 0 or not holdsMore(ledgers[#ledgers], rate, burst)) do
    from = table.remove(ledgers)
  end
  local own = derive(bucket, from, rate, burst)
  if from.burst > 0 and holdsMore(from, rate, burst) then
    ledgers[#ledgers + 1] = from
    if #ledgers > MAX_LARGER_LIMITS then table.remove(ledgers, 2) end
  elseif #ledgers > 0 then
    boundBy(bucket, own, ledgers[#ledgers])
  end
  ledgers[#ledgers + 1] = own
  ledgers[#ledgers + 1] = override or nil
  reconcile(bucket)
end

-- Of nodes that disagree, the one with the higher rate wins, and of equal rates the
-- one with the larger burst.
local function outranksOwn(bucket, request)
  local own = ownLedger(bucket)
  return own.burst == 0 or request.rate > own.rate or request.rate == own.rate and request.burst >= own.burst
end

-- Takes in the limit that a sync names. A larger limit stands until no node has
-- named it for that node's TTL.
local function adoptLimit(bucket, request)
  if bucket.at < bucket.heldUntil and not outranksOwn(bucket, request) then return end
  local own = ownLedger(bucket)
  if own.rate ~= request.rate or own.burst ~= request.burst then
    setOwnLimit(bucket, request.rate, request.burst)
    bucket.heldUntil = 0
  end
  bucket.heldUntil = max(bucket.heldUntil, bucket.at + request.ttl)
end

-- Returns a copy of a ledger that is beneath an override, without the debt that the
-- override made. A generous override thus leaves a key empty, and not locked out.
-- A quota never refills, so there the debt stays.
--
-- A later raise must not hand out the `forgiven` tokens a second time. So the ledger
-- remembers them until the override's rate would have refilled them.
local function withoutOverrideDebt(bucket, beneath, override)
  local ledger = derive(bucket, beneath, beneath.rate, beneath.burst)
  local forgiven = min(bucket.overrideSpent, ledger.used - ledger.burst)
  if ledger.burst == 0 or ledger.rate == 0 then return ledger end
  ledger.forgivenAt, ledger.forgivenRate = bucket.at, max(override.rate, ledger.rate)
  if forgiven > 0 then
    ledger.level, ledger.used, ledger.cutAt = ledger.level + forgiven, ledger.used - forgiven, bucket.at
    ledger.forgiven = max(0, override.used - ledger.used)
  end
  return ledger
end

local function endOverride(bucket)
  if bucket.overrideUntil == 0 then return end
  releaseWithheld(bucket)
  local override = table.remove(bucket.ledgers)
  for i, ledger in ipairs(bucket.ledgers) do bucket.ledgers[i] = withoutOverrideDebt(bucket, ledger, override) end
  bucket.overrideUntil, bucket.overrideSpent, bucket.raised, bucket.sharesIdle = 0, 0, 0, 0
  reconcile(bucket)
end

local function setOverride(bucket, rate, burst, ends)
  local ledgers, old = bucket.ledgers, inForce(bucket)
  -- Blocking and Unlimited keep no count that the next override could go on from.
  if old.burst == 0 or old.burst == LARGEST_BURST then endOverride(bucket) end
  releaseWithheld(bucket)
  local before = inForce(bucket).level
  if bucket.overrideUntil > 0 then
    ledgers[#ledgers] = derive(bucket, old, rate, burst)
    if burst > old.burst then boundBy(bucket, inForce(bucket), withoutOverrideDebt(bucket, ownLedger(bucket), old)) end
  else
    -- Beneath a blocked key's ledger is the one that knows what the key has used.
    local from = inForce(bucket).burst == 0 and ledgers[#ledgers - 1] or inForce(bucket)
    ledgers[#ledgers + 1] = derive(bucket, from, rate, burst)
  end
  bucket.overrideUntil, bucket.raised = ends, bucket.raised + max(0, inForce(bucket).level - before)
  if bucket.standing > 0 and reserved(bucket) == 0 then bucket.sharesIdle = 1 end
  reconcile(bucket)
end

local function reset(bucket)
  releaseWithheld(bucket)
  bucket.overrideSpent, bucket.recall = 0, 0 -- a completion on its way would book what was used before
  bucket.credit, bucket.refused = 0, 0
  for _, ledger in ipairs(bucket.ledgers) do
    -- Waiters that have their turns will still be admitted.
    local turns = min(usedByTurns(bucket, ledger), ledger.used)
    ledger.level = ledger.burst > 0 and max(ledger.level, ledger.burst - bucket.caps - turns) or FULL
    ledger.prepaid, ledger.forgiven, ledger.used, ledger.cut, ledger.cutAt = 0, 0, turns, bucket.exposure, bucket.at
  end
  reconcile(bucket)
end

-- Starts each quota afresh, at a calendar's reset.
local function fillQuotas(bucket)
  for i, ledger in ipairs(bucket.ledgers) do
    if ledger.rate == 0 then
      local level = ledger.burst > 0 and ledger.burst - bucket.withheld - bucket.caps or FULL
      bucket.ledgers[i] = newLedger(0, ledger.burst, level, 0)
    end
  end
  reconcile(bucket)
end

-- Adds what an exported bucket has used to this one, which keeps its own override if it has one.
local function merge(bucket, other)
  releaseWithheld(other)
  local otherOwn, usedHere = ownLedger(other), ownLedger(bucket).used
  if ownLedger(bucket).burst == 0 and otherOwn.burst > 0 then setOwnLimit(bucket, otherOwn.rate, otherOwn.burst) end
  spend(bucket, otherOwn.used)
  if other.overrideUntil > 0 and bucket.overrideUntil == 0 then
    local override = inForce(other)
    override.level, override.used = override.level - usedHere - bucket.exposure, override.used + usedHere
    bucket.ledgers[#bucket.ledgers + 1] = override
    bucket.overrideUntil = min(FOREVER, other.overrideUntil - other.at + bucket.at)
  end
  bucket.credit = bucket.credit + other.credit
  if bucket.resetAt == 0 then bucket.resetAt = other.resetAt end
  bucket.pausedUntil = max(bucket.pausedUntil, min(FOREVER, other.pausedUntil - other.at + bucket.at))
  reconcile(bucket)
end

-- Refills the bucket up to a time before which no lease ends.
local function refill(bucket, to)
  if bucket.overrideUntil > 0 and bucket.overrideUntil <= to then
    flow(bucket, max(bucket.at, bucket.overrideUntil))
    endOverride(bucket)
  end
  flow(bucket, to)
end

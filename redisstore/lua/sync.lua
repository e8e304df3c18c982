-- A sync: the node's report, its callers, its lease, and the reply, in that order.

local REPLY = {
  'now', 'spent', 'refusedAgain', 'retry', 'rate', 'burst', 'level', 'free', 'room', 'aside', 'otherLeases', 'otherCaps', 'slowest',
  'withheld', 'warmUp', 'override', 'pause', 'queued', 'stamp', 'cap', 'leaseRate', 'granted', 'life', 'fairCap', 'fairRate',
}

-- Books the node's report, or undoes the reply that it never got. It returns the
-- node's lease, cut to what the node keeps, and whether that is the lease it knows.
local function settle(bucket, request, last, lastWrite)
  local known = last and last.seq >= (request.reportSeq or request.seq)
  local lease, same = lowerLease(bucket, request, last, known)
  local owed = request.owed or 0
  if known then
    restore(bucket, last.spent, last.syncedAt, lastWrite)
  else
    -- Tokens may come back only once, so the bucket must be sure that it has not seen
    -- this report and forgotten it. It is sure if it has the node's record from before.
    if last and request.reportedAt and last.syncedAt <= request.reportedAt then
      restore(bucket, request.unused or 0, request.unusedAt, lastWrite)
      if not same then restore(bucket, request.given or 0, request.reportedAt, lastWrite) end
    end
    -- A refund can be a node's first sync. It is new if an earlier try would still have its receipt.
    local forgettable = request.reportAge and request.reportAge >= RECEIPT_LIFE - max(0, bucket.unsureUntil - bucket.at)
    if owed > 0 or last or not forgettable then spend(bucket, owed) end
  end
  -- An earlier try may still be on its way, and must find this one's record. So must a
  -- later try of a refund, even if the lease that holds the record lapses.
  if request.reportAge or owed < 0 and lease.demand + lease.cap > 0 then bucket.keepUntil = bucket.at + RECEIPT_LIFE end
  -- If this node was cut off for long, others may have been too, and be about to come for their receipts.
  if (request.reportAge or 0) > RECEIPT_LIFE / 2 then bucket.pruneAt = max(bucket.pruneAt, bucket.at + RECEIPT_LIFE) end
  reconcile(bucket)
  return lease, same
end

-- Returns how long a lease may run. It must not outlast the limit that it is a slice of.
local function longestLife(bucket, request)
  local ends = bucket.overrideUntil > 0 and bucket.overrideUntil or bucket.heldUntil
  return min(request.ttl, ends - bucket.at)
end

-- Extends the lease and raises it, and sets the reply's life and fair size.
--
-- No lease is extended while the slices exceed a lowered limit, which is how that binds,
-- or while a debt would take long to pay. None grows beyond what it was while there is
-- any debt, since waiters count on the unleased rate to pay for their turns.
local function renew(bucket, request, lease, last, reply, refusing)
  local rate, burst = usableLimit(bucket)
  local life, debtTime = longestLife(bucket, request), timeToHold(bucket, 0)
  if lease.demand > 0 and not refusing and debtTime <= request.ttl / 2 and life >= request.ttl / 4 then
    reply.fairCap, reply.fairRate = fairLease(bucket, request, lease)
  end
  if reply.fairCap > 0 and bucket.caps <= burst and bucket.rates <= rate then
    local cap, leaseRate = reply.fairCap, reply.fairRate
    if debtTime > 0 then cap, leaseRate = min(cap, last and last.cap or 0), min(leaseRate, last and last.rate or 0) end
    cap, leaseRate = affordableLease(bucket, request, lease, cap, leaseRate)
    resize(bucket, lease, cap, leaseRate, lease.tokens)
    reply.life = life
  elseif lease.rate == 0 and (lease.cap == 0 or bucket.caps <= inForce(bucket).burst) then
    reply.life = request.ttl -- for a record of demand alone, or a pool that keeps tokens for a claim
  else
    reply.life = max(0, lease.expiry - bucket.at)
  end
end

-- Grants tokens up to the cap. Without `fill` it grants only those that a raised cap
-- leaves no room for here.
local function fill(bucket, request, lease, keptCap, reply)
  if reply.fairCap > 0 and reply.life > 0 then
    local _, room = unleased(bucket)
    local _, _, kept = leaseBudget(bucket, request)
    if lease.cap > 0 then reply.aside = setAside(bucket, request) end
    local spare = inForce(bucket).level - (request.fill and min(room, max(ceil(kept), reply.aside)) or room)
    grant(bucket, lease, max(0, min(lease.cap - keptCap, spare, largestGrant(bucket, request, spare))))
  end
  reconcile(bucket)
end

local function describe(bucket, lease, reply)
  local now, ledger = bucket.at, inForce(bucket)
  reply.now, reply.rate, reply.burst = now, ledger.rate, ledger.burst
  reply.free, reply.room = unleased(bucket)
  reply.level = min(reply.room, ledger.level)
  reply.otherLeases = bucket.leases - (lease.stamp > 0 and 1 or 0)
  if reply.otherLeases > 0 then reply.otherCaps, reply.slowest = max(0, bucket.caps - lease.cap), bucket.slowest end
  reply.withheld, reply.warmUp = bucket.withheld, max(0, bucket.warmAt - now)
  reply.override, reply.pause = max(0, bucket.overrideUntil - now), max(0, bucket.pausedUntil - now)
  if now < bucket.drainUntil then reply.queued = max(1, bucket.drainTokens) end
  reply.stamp, reply.cap, reply.leaseRate, reply.granted = lease.stamp, lease.cap, lease.rate, lease.granted
  local members = spellMembers({}, REPLY, reply)
  if #reply.turns > 0 then members[#members + 1] = '"turns":' .. spellList(reply.turns) end
  return '{' .. table.concat(members, ',') .. '}'
end

-- A client that waits as it is told is never refused twice in a row. So when the bucket
-- does that, on whichever nodes, it tells the node that the key's callers are pressing.
local function noteRefusal(bucket, reply, refused)
  if refused then reply.refusedAgain = bucket.refused end
  bucket.refused = refused and 1 or 0
end

local function sum(numbers)
  local total = 0
  for i = 1, #numbers do total = total + numbers[i] end
  return total
end

local function sync(stored, request)
  local bucket, idle = load(stored, request)
  if not request.node then -- a probe, which asks only whether the server can write
    save(stored, bucket)
    return '{}'
  end
  local last = takeRecord(stored, bucket, request.node)
  if last and request.seq <= last.seq then return REPEAT end

  adoptLimit(bucket, request)
  local takes = request.take or {}
  bucket.warm = request.warm or bucket.warmAt > bucket.at and bucket.warm or 0
  if request.warm and idle >= request.warm + request.ttl then
    startWarmUp(bucket, request.wait and request.wait[1].n or takes[1] or 1)
  end
  local lease, same = settle(bucket, request, last, bucket.at - idle)
  if not same then last = nil end

  -- Callers whose tokens are here now are served, and waiters come first.
  yieldDrain(bucket, request)
  local refusing = inForce(bucket).burst == 0 or bucket.at < bucket.pausedUntil or bucket.at < bucket.drainUntil
  local reply = { turns = {}, spent = 0, aside = 0, fairCap = 0, fairRate = 0 }
  if request.wait and not refusing then lease.spent = giveTurns(bucket, request, reply.turns, 0) end
  local waiting = request.wait and #reply.turns < #request.wait
  local taken = not refusing and not waiting and fitting(inForce(bucket).level, takes) or 0
  if request.take then noteRefusal(bucket, reply, taken < sum(takes)) end

  spend(bucket, taken)
  reply.spent, lease.spent = taken, lease.spent + taken

  noteColdDemand(bucket, request, idle, sum(takes))
  local reported = last and last.syncedAt >= bucket.paceSince and request.admitted or 0
  notePace(bucket, request, sum(takes) + lease.spent - reply.spent + reported)
  -- Where no lease could be worth its round trips, or be stored, the demand is not recorded either.
  if lease.demand > 0 and (leaseBudget(bucket, request) < request.leastCap or not canHoldLeases(stored)) then
    countLease(bucket, lease, -1)
    lease.demand = 0
    countLease(bucket, lease, 1)
  end

  local keptCap = lease.cap
  renew(bucket, request, lease, last, reply, refusing)
  if waiting then
    local spent
    spent, reply.retry = queueWaiters(bucket, request, reply.turns, refusing, lease.rate > (last and last.rate or 0))
    lease.spent = lease.spent + spent
  end
  fill(bucket, request, lease, keptCap, reply)

  recordSync(stored, bucket, lease, reply.life, (request.owed or 0) < 0)
  local text = describe(bucket, lease, reply)
  save(stored, bucket, request.ttl)
  return text
end

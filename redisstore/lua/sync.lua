-- A sync: the node's report, its callers, its lease, and the reply, in that order.

local REPLY = {
  'now', 'spent', 'refusedAgain', 'retry', 'rate', 'burst', 'level', 'free', 'room', 'aside', 'otherLeases', 'otherCaps', 'slowest',
  'withheld', 'warmUp', 'override', 'pause', 'queued', 'stamp', 'cap', 'leaseRate', 'granted', 'life', 'fairCap', 'fairRate',
  'resetAt', 'resetIn', 'reserved', 'toppedUp', 'recall', 'disagrees', 'credit',
}

-- A lease is extended only if it can have at least this part of a TTL, and if any debt will be
-- paid within this part of one. A shorter life would cost more syncs than it saves, and a
-- longer debt must be paid by the leased rates too.
local SHORTEST_LIFE, LONGEST_DEBT = 1 / 4, 1 / 2

-- Books the tokens that a report returns from outside its lease. They may come back only
-- once, so the bucket must be sure that it has not booked this report and then forgotten
-- it. It is sure if it still has the node's record from before the report was made.
local function bookReturns(bucket, request, last, sameLease, lastWrite)
  if not (last and request.reportedAt and last.syncedAt <= request.reportedAt) then return end
  if not beforeReset(bucket, request, request.unusedAt) then restore(bucket, request.unused or 0, request.unusedAt, lastWrite) end
  -- Tokens that were given back to a lease that has since lapsed were written off with it.
  if sameLease or beforeReset(bucket, request, request.reportedAt) then return end
  restore(bucket, request.given or 0, request.reportedAt, lastWrite)
end

-- Books a report's charge or refund. If an earlier try may have been booked and forgotten, a
-- refund is dropped, which is safe. A charge is booked, since the bucket has been full since.
local function bookOwed(bucket, request, last)
  local owed = request.owed or 0
  local receiptsCover = RECEIPT_LIFE - max(0, bucket.unsureUntil - bucket.at)
  if owed > 0 or last or not request.reportAge or request.reportAge < receiptsCover then
    noteRefund(bucket, -owed)
    spend(bucket, owed)
  end
end

-- Keeps the key and its receipts for as long as other tries may need them.
local function expectOtherTries(bucket, request, lease)
  -- An earlier try may still be on its way, and must find this one's record. So must a
  -- later try of a refund, even if the lease that holds the record lapses.
  if request.reportAge or (request.owed or 0) < 0 and lease.demand + lease.cap > 0 then
    bucket.keepUntil = bucket.at + RECEIPT_LIFE
  end
  -- If this node was cut off for long, others may have been too, and be about to come for their receipts.
  if (request.reportAge or 0) > RECEIPT_LIFE / 2 then bucket.pruneAt = max(bucket.pruneAt, bucket.at + RECEIPT_LIFE) end
end

-- Books the node's report, given `last`, the record of its last sync that ran. It returns the
-- node's lease, cut to what the node keeps, and whether that is the lease that the node knows.
--
-- A node repeats one report until it gets a reply. So if the last sync carried this report
-- too, its reply never arrived: the report is booked already, and all that the reply handed
-- out is taken back.
local function bookReport(bucket, request, last, lastWrite)
  local alreadyBooked = last and last.seq >= (request.reportSeq or request.seq)
  local lease, sameLease = lowerLease(bucket, request, last, alreadyBooked)
  if alreadyBooked then
    if not beforeReset(bucket, request, last.syncedAt) then restore(bucket, last.spent, last.syncedAt, lastWrite) end
  else
    bookReturns(bucket, request, last, sameLease, lastWrite)
    bookOwed(bucket, request, last)
  end
  expectOtherTries(bucket, request, lease)
  reconcile(bucket)
  return lease, sameLease
end

-- Returns how long a lease may run. It must not outlast the limit that it is a slice of, or a recall.
local function longestLife(bucket, request)
  local ends = bucket.overrideUntil > 0 and bucket.overrideUntil or bucket.heldUntil
  return min(request.ttl, ends - bucket.at, untilReset(bucket), wholeUntil(bucket) - bucket.at)
end

-- Extends the lease and raises it, and sets the reply's life and fair size. `before` is the
-- lease as it was until this sync.
--
-- No lease is extended while the slices exceed a lowered limit, which is how that binds,
-- or while a debt would take long to pay. None grows beyond what it was while there is
-- any debt, since waiters count on the unleased rate to pay for their turns.
local function renew(bucket, request, lease, before, reply, refusing)
  local rate, burst = usableLimit(bucket)
  local life, debtTime = longestLife(bucket, request), timeToHold(bucket, 0)
  if lease.demand > 0 and not refusing and debtTime <= LONGEST_DEBT * request.ttl and life >= SHORTEST_LIFE * request.ttl then
    reply.fairCap, reply.fairRate = fairLease(bucket, request, lease)
  end
  if reply.fairCap > 0 and bucket.caps <= burst and bucket.rates <= rate then
    local cap, leaseRate = reply.fairCap, reply.fairRate
    if debtTime > 0 then cap, leaseRate = min(cap, before.cap), min(leaseRate, before.rate) end
    cap, leaseRate = affordableLease(bucket, request, lease, cap, leaseRate)
    resize(bucket, lease, cap, leaseRate, lease.tokens)
    reply.life = life
  elseif lease.cap == 0 then
    reply.life = request.ttl -- of a record of demand alone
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
  reply.credit = bucket.credit
  if bucket.resetAt > 0 then reply.resetAt, reply.resetIn = bucket.resetAt, untilReset(bucket) end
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

local function adoptWarmUp(bucket, request, idle)
  if request.warm then
    bucket.warm = request.warm
    local firstCall = request.wait and request.wait[1].n or request.take and request.take[1] or 1
    if idle >= request.warm + request.ttl then startWarmUp(bucket, firstCall) end
  elseif bucket.warmAt <= bucket.at then
    bucket.warm = 0 -- no node asks for one any more
  end
end

local NO_LEASE = { cap = 0, rate = 0, syncedAt = 0 }

local function sync(stored, request)
  local bucket, idle = load(stored, request)
  if not request.node then -- a probe, which asks only whether the server can write
    save(stored, bucket)
    return '{}'
  end
  local last = takeRecord(stored, bucket, request.node)
  if last and request.seq <= last.seq then return REPEAT end

  local hadStanding = stored.kind ~= 'none' and standingCap(ownLedger(bucket).rate, ownLedger(bucket).burst) > 0
  adoptLimit(bucket, request)
  local reply = { turns = {}, spent = 0, aside = 0, fairCap = 0, fairRate = 0 }
  if adoptStanding(bucket, request, hadStanding) then reply.disagrees = 1 end
  local takes = request.take or {}
  local asked = sum(takes)
  adoptWarmUp(bucket, request, idle)
  local lease, sameLease = bookReport(bucket, request, last, bucket.at - idle)
  local before = sameLease and last or NO_LEASE
  completeRecall(bucket, request)
  reply.reserved = reserved(bucket)

  -- Callers whose tokens are here now are served, and waiters come first.
  drawCredit(bucket, request)
  yieldDrain(bucket, request)
  local refusing = inForce(bucket).burst == 0 or bucket.at < bucket.pausedUntil or bucket.at < bucket.drainUntil
  local waitedFor = request.wait and not refusing and giveTurns(bucket, request, reply.turns, 0) or 0
  local waiting = request.wait and #reply.turns < #request.wait
  local taken = not refusing and not waiting and fitting(inForce(bucket).level - reply.reserved + creditFor(bucket, takes), takes) or 0
  -- A call that must wait for a recall has not been refused yet.
  if request.take then noteRefusal(bucket, reply, taken < asked and (refusing or reply.reserved == 0)) end

  spend(bucket, taken - (taken > 0 and takeCredit(bucket, taken) or 0))
  local unserved = reply.reserved > 0 and (waiting or taken < asked)
  reply.toppedUp = unserved and 0 or topUp(bucket, request)
  issueRecall(bucket, request, unserved)
  reply.recall = bucket.recall
  reply.spent, lease.spent = taken, waitedFor + taken + reply.toppedUp

  noteColdDemand(bucket, request, idle, asked)
  -- What the pool admitted counts toward the pace only if it all came within the window.
  local reported = before.syncedAt >= bucket.paceSince and request.admitted or 0
  notePace(bucket, request, asked + waitedFor + reported)
  -- Where no lease could be worth its round trips, or be stored, the demand is not recorded either.
  if lease.demand > 0 and (reply.reserved > 0 or leaseBudget(bucket, request) < request.leastCap or not canHoldLeases(stored)) then
    countLease(bucket, lease, -1)
    lease.demand = 0
    countLease(bucket, lease, 1)
  end

  local keptCap = lease.cap
  renew(bucket, request, lease, before, reply, refusing)
  if waiting then
    local spent
    spent, reply.retry = queueWaiters(bucket, request, reply.turns, refusing, lease.rate > before.rate)
    lease.spent = lease.spent + spent
  end
  stopAtReset(bucket, reply)
  fill(bucket, request, lease, keptCap, reply)

  recordSync(stored, bucket, lease, reply.life, (request.owed or 0) < 0)
  local text = describe(bucket, lease, reply)
  save(stored, bucket, request.ttl)
  return text
end

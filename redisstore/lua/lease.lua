-- A lease's life: lapsing, and the lowering and raising that a sync does.
--
-- A node lowers its pool before it says so, and raises it only after the reply. So
-- the lease recorded here is never smaller than the pool, and this file must never
-- record less than a node says that it keeps, or shorten an expiry.

-- A scan reads every lease. When a large fleet dies, scans are spaced by this much
-- for each lease, so that they take a bounded part of the server's time.
local SCAN_SPACING = 50
-- A lapsed lease may have held much, so its node gets this long to come back for it.
local LAPSED_RECEIPT_LIFE = 86400 * SECOND

-- Reads all the leases, ends those that have expired, and returns the others. The
-- bucket is refilled up to each expiry, since a rate belongs to one slice at a time.
local function scanLeases(stored, bucket, now)
  local fields, live, lapsed = command('HGETALL', stored.key), {}, {}
  clearLeaseSums(bucket)
  bucket.scanAt, bucket.slowest = FOREVER, FOREVER
  for i = 1, #fields, 2 do
    if fields[i] ~= 'bucket' then
      local lease = parseLease(fields[i], fields[i + 1])
      countLease(bucket, lease, 1)
      if lease.expiry > now then
        live[#live + 1] = lease
        bucket.scanAt, bucket.slowest = min(bucket.scanAt, lease.expiry), min(bucket.slowest, lease.rate)
      else
        lapsed[#lapsed + 1] = lease
      end
    end
  end
  table.sort(lapsed, function(x, y) return x.expiry < y.expiry end)
  local receipts = { bucket.receipts }
  for i, lease in ipairs(lapsed) do
    refill(bucket, max(bucket.at, lease.expiry))
    writeOff(bucket, lease)
    stored.ended[lease.node] = true
    receipts[i + 1] = withTime(newestReceipt(lease.node, lease.seq, lease.granted + lease.spent), digits(lease.syncedAt))
    if lease.tokens > 0 then bucket.pruneAt = now + LAPSED_RECEIPT_LIFE end
  end
  bucket.receipts, bucket.scanAt = table.concat(receipts), max(bucket.scanAt, now + SCAN_SPACING * bucket.leases)
  return live
end

-- Returns the bucket as it is now, and how long it was idle. If its leases had to be
-- read, or the caller asks for that, it returns those too.
local function load(stored, request, withLeases)
  local bucket = parseBucket(stored.text, stored.kind, request.ttl)
  local now = clock + bucket.skew
  local idle, leases = stored.kind == 'none' and FOREVER or now - bucket.at, nil
  stored.ended = {}
  local resetAt = dueReset(bucket, request)
  if stored.kind == 'hash' and (withLeases or resetAt or now >= bucket.scanAt) then leases = scanLeases(stored, bucket, now) end
  if resetAt then startPeriod(bucket, resetAt) end
  adoptPeriod(bucket, request)
  if stored.kind ~= 'hash' and request.limitAge and request.rate > ownLedger(bucket).rate then
    -- The node raised its rate while the key was idle, and the key refills at it from then.
    refill(bucket, max(bucket.at, now - request.limitAge))
    adoptLimit(bucket, request)
  end
  refill(bucket, now)
  return bucket, idle, leases
end

-- Returns what the bucket knows of a node's last sync: its lease, or else its receipt.
local function takeRecord(stored, bucket, node)
  local text = stored.kind == 'hash' and not stored.ended[node] and command('HGET', stored.key, node)
  if text then return parseLease(node, text) end
  local receipt
  bucket.receipts, receipt = takeReceipt(bucket.receipts, node)
  return receipt
end

local function resize(bucket, lease, cap, rate, tokens)
  countLease(bucket, lease, -1)
  lease.cap, lease.rate, lease.tokens = cap, rate, tokens
  countLease(bucket, lease, 1)
end

-- Cuts the node's lease to what its report says that it keeps, and returns it. A node
-- with no lease gets an empty one, for the sync to raise or to drop.
--
-- What happens to the recorded lease depends on whether the node knows it, and on whether
-- the sync that wrote it carried this same report, in which case its reply was lost:
--
--   the node's lease, new report     what the node gave returns, and what it admitted is booked
--   the node's lease, same report    the last grant returns, since the node never got it
--   another lease, same report       the same: the node never learned of it, so it used none
--   another lease, new report        the node has forgotten it, so it counts as spent
local function lowerLease(bucket, request, last, alreadyBooked)
  local now = bucket.at
  local lease = {
    node = request.node, seq = request.seq, stamp = now, cap = 0, rate = 0, demand = request.demand or 0,
    expiry = now, granted = 0, spent = 0, tokens = 0, syncedAt = now,
  }
  local sameLease = last and last.stamp and last.stamp == request.stamp
  if sameLease then
    lease.stamp, lease.expiry = last.stamp, last.expiry
    lease.cap, lease.rate = min(last.cap, request.keptCap or 0), min(last.rate, request.keptRate or 0)
    -- The pool has gone on refilling since the report was made.
    lease.tokens = (request.keptTokens or 0) + lease.rate * max(0, now - request.reportedAt) / SECOND
  end
  countLease(bucket, lease, 1)
  if last and last.stamp and (sameLease or alreadyBooked) then
    -- Tokens in flight were under the cap all along, so no more can return than the cap given up.
    moveToLevel(bucket, min(alreadyBooked and last.granted or request.given or 0, last.cap - lease.cap))
    countLease(bucket, last, -1)
    if not alreadyBooked then bookUsed(bucket, request.admitted or 0, last.syncedAt) end
  elseif last and last.stamp then
    writeOff(bucket, last)
  end
  return lease, sameLease
end

-- Hands the pool tokens of the unleased slice.
local function grant(bucket, lease, tokens)
  moveToLevel(bucket, -tokens)
  lease.granted = lease.granted + tokens
  resize(bucket, lease, lease.cap, lease.rate, lease.tokens + tokens)
end

-- Stores what the sync has left of the lease, or a receipt if that is nothing.
local function recordSync(stored, bucket, lease, life, refund)
  if lease.cap == 0 and lease.demand == 0 then
    countLease(bucket, lease, -1)
    lease.stamp, stored.ended[lease.node] = 0, true
    local before = bucket.at >= bucket.pruneAt and bucket.at - RECEIPT_LIFE or 0
    bucket.receipts = pruneReceipts(bucket.receipts, before) .. newestReceipt(lease.node, lease.seq, lease.spent, refund)
    return
  end
  lease.expiry = max(lease.expiry, bucket.at + life)
  local first = bucket.leases == 1
  bucket.scanAt = first and lease.expiry or min(bucket.scanAt, lease.expiry)
  bucket.slowest = first and lease.rate or min(bucket.slowest, lease.rate)
  bucket.lastExpiry, stored.lease = max(bucket.lastExpiry, lease.expiry), lease
end

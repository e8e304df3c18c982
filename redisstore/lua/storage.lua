-- Reading and writing a bucket, in the format of docs/storage.md.
--
-- A `bucket` holds only what is stored, and save writes all of it. What is known
-- about the Redis key during one call is in `stored`: its name, type and text, and the
-- lease fields to write and to delete.
--
-- During an upgrade, nodes of an earlier release write the same keys. They drop the
-- fields that they do not know, so each of those has a safe default here.

-- The numbers that a bucket stores by name, where they are not zero. docs/storage.md says what each means.
local NAMED = {
  'leases', 'caps', 'rates', 'demand', 'unserved', 'exposure', 'slowest', 'coldDemand', 'scanAt', 'lastExpiry',
  'heldUntil', 'skew', 'pausedUntil', 'overrideUntil', 'overrideSpent', 'raised', 'warmAt', 'warm', 'withheld',
  'drainUntil', 'drainId', 'drainSince', 'drainTokens', 'turnsEnd', 'keepUntil', 'pruneAt', 'unsureUntil',
  'refused', 'busy', 'paceSince', 'paceTokens', 'resetAt', 'standing', 'recall', 'refunded', 'sharesIdle', 'credit', 'creditUntil',
}

-- A ledger's counts have places of their own when it is in force, and its notes are extras.
local LEDGER_COUNTS = { 'rate', 'burst', 'level', 'used' }
local LEDGER_NOTES = { 'prepaid', 'cut', 'cutAt', 'forgiven', 'forgivenAt', 'forgivenRate', 'paidFrom', 'paidTo', 'longFrom', 'longTo' }

local function readNumbers(into, names, numbers)
  for i = 1, #names do into[names[i]] = numbers[names[i]] or 0 end
  return into
end

-- Spells those of the named numbers that are not zero, as the members of a JSON object.
local function spellMembers(members, names, numbers)
  for i = 1, #names do
    local number = numbers[names[i]]
    if number and number ~= 0 then members[#members + 1] = '"' .. names[i] .. '":' .. digits(number) end
  end
  return members
end

local function spellList(numbers)
  local texts = {}
  for i = 1, #numbers do texts[i] = digits(numbers[i]) end
  return '[' .. table.concat(texts, ',') .. ']'
end

local function spellLease(lease)
  return spellList({
    lease.seq, lease.stamp, lease.cap, lease.rate, lease.demand, lease.expiry,
    lease.granted, lease.spent, lease.tokens, lease.syncedAt,
  })
end

local function parseLease(node, text)
  local v = cjson.decode(string.sub(text, 1, (string.find(text, ']', 1, true))))
  return {
    node = node, seq = v[1], stamp = v[2], cap = v[3], rate = v[4], demand = v[5], expiry = v[6],
    granted = max(0, v[7]), spent = v[8] or 0, tokens = v[9] or v[3], syncedAt = v[10] or v[2],
  }
end

local function decode(text, kind)
  local ok, v = pcall(cjson.decode, '[' .. (text or '') .. ']')
  ok = ok and type(v) == 'table' and type(v[1]) == 'number' and v[2] ~= nil
  if ok and v[1] > VERSION then
    error('the bucket has format version ' .. digits(v[1]) .. ', newer than the version ' .. VERSION .. ' that this release reads', 0)
  elseif not ok or v[1] ~= VERSION or type(v[5]) ~= 'number' or v[3] < 1e9 then
    error('the key holds foreign data of type ' .. kind .. ', not a bucket', 0)
  end
  return v
end

-- A ledger that is known only by its level has used all that the level lacks.
local function ledgerAt(bucket, rate, burst, level)
  local ledger = newLedger(rate, burst, burst > 0 and min(level, burst) or level, 0)
  ledger.used = max(0, burst - bucket.withheld - ledger.level, usedByTurns(bucket, ledger))
  return ledger
end

local function parseLedgers(bucket, extras, level, rate, burst)
  local ledgers = {}
  if extras.beneath then
    for i, numbers in ipairs(extras.beneath) do ledgers[i] = readNumbers(readNumbers({}, LEDGER_COUNTS, numbers), LEDGER_NOTES, numbers) end
  else
    if (extras.peak or 0) > burst then ledgers[1] = ledgerAt(bucket, rate, extras.peak, level) end
    if bucket.overrideUntil > 0 then ledgers[#ledgers + 1] = ledgerAt(bucket, rate, burst, level) end
  end
  if bucket.overrideUntil > 0 then rate, burst = extras.overrideRate or 0, extras.overrideBurst or 0 end
  local current = readNumbers(ledgerAt(bucket, rate, burst, extras.level or level), LEDGER_NOTES, extras)
  current.used = extras.used or current.used
  ledgers[#ledgers + 1] = current
  return ledgers
end

-- Returns the bucket as it was at its last write. A missing key is a full bucket.
local function parseBucket(text, kind, readerTTL)
  local v = kind == 'none' and { VERSION, FULL, clock, 0, 0 } or decode(text, kind)
  local extras = v[6] or {}
  local bucket = readNumbers({ at = v[3] }, NAMED, extras)
  bucket.ledgers = parseLedgers(bucket, extras, v[2], v[4] < 0 and -v[4] / 3600 or v[4], v[5])
  bucket.receipts = withTime(v[7] or '', digits(bucket.at))
  if kind ~= 'none' and not v[7] then
    -- The writer kept no sum of the exposure, and no receipts.
    bucket.scanAt, bucket.unsureUntil = 0, bucket.at + RECEIPT_LIFE
  end
  if bucket.heldUntil == 0 then
    -- A writer that kept no receipts did not store its TTL either, so the reader's has to do.
    local writerTTL = v[8] or DEFAULT_TTL
    if not v[7] and readerTTL then writerTTL = readerTTL end
    bucket.heldUntil = bucket.at + writerTTL
  end
  -- The bucket's own clock never runs backward, so a step back of Redis's adds no
  -- token, and lengthens no lease, pause or override.
  bucket.skew = max(bucket.skew, bucket.at - clock)
  return bucket
end

-- Returns how long the key says something that a missing key would not.
local function lifeOf(bucket, ttl)
  local refilling, filled = 0, 0
  for i = 1, #bucket.ledgers - (bucket.overrideUntil > 0 and 1 or 0) do
    local ledger = bucket.ledgers[i]
    local missing = ledger.burst - bucket.withheld - ledger.level
    if ledger.rate == 0 and bucket.resetAt > 0 then
      if ledger.burst > 0 and missing > 0 then filled = bucket.at + untilReset(bucket) end
    elseif ledger.burst > 0 and missing > 0 then
      refilling = max(refilling, missing / ledger.rate * SECOND)
    end
    if ledger.forgiven > 0 then refilling = max(refilling, ledger.forgiven / ledger.forgivenRate * SECOND) end
  end
  -- Granted tokens stay until they are spent, or until the reset.
  if bucket.credit > 0 then filled = bucket.at + untilReset(bucket) end
  local cooled = bucket.warm > 0 and bucket.at + bucket.warm + ttl or 0
  local quiet = max(bucket.at, bucket.lastExpiry, bucket.pausedUntil, bucket.overrideUntil, bucket.drainUntil, cooled)
  if bucket.standing > 0 then refilling = standingLife(bucket.standing, quiet, refilling) end
  return max(quiet + refilling, filled, bucket.recall, bucket.keepUntil, bucket.turnsEnd, bucket.at + leastLife(bucket.receipts)) - bucket.at
end

-- Zeroes what has run out, so that a key becomes a short string again.
local function tidy(bucket)
  local now = bucket.at
  if bucket.leases == 0 then
    clearLeaseSums(bucket)
    bucket.slowest, bucket.coldDemand, bucket.scanAt, bucket.lastExpiry = 0, 0, 0, 0
    bucket.busy, bucket.paceSince, bucket.paceTokens = 0, 0, 0
  end
  if bucket.drainUntil <= now then bucket.drainUntil, bucket.drainId, bucket.drainSince, bucket.drainTokens = 0, 0, 0, 0 end
  for _, name in ipairs({ 'pausedUntil', 'turnsEnd', 'keepUntil', 'pruneAt', 'unsureUntil', 'warmAt', 'recall', 'creditUntil' }) do
    if bucket[name] <= now then bucket[name] = 0 end
  end
  if bucket.recall == 0 then bucket.refunded = 0 end
  if bucket.standing <= now then bucket.standing = min(bucket.standing, NEVER_RECALLED) end
  for _, ledger in ipairs(bucket.ledgers) do
    ledger.prepaid = min(ledger.prepaid, bucket.exposure)
    if bucket.leases == 0 then ledger.cut, ledger.forgivenAt = 0, 0 end
    if ledger.forgiven + ledger.forgivenAt == 0 then ledger.forgivenRate = 0 end
    if ledger.paidTo + RETURN_TIME <= now and bucket.keepUntil + bucket.pruneAt == 0 then
      ledger.paidFrom, ledger.paidTo, ledger.longFrom, ledger.longTo = 0, 0, 0, 0
    end
    if bucket.leases == 0 and bucket.pruneAt == 0 and ledger.cutAt + RECEIPT_LIFE <= now then ledger.cutAt = 0 end
  end
end

-- Spells the bucket. The node's TTL is nil for an operator's request.
local function spellBucket(bucket, ttl)
  local current, own, beneath, peak = inForce(bucket), ownLedger(bucket), {}, 0
  for i = 1, #bucket.ledgers - 1 do
    local ledger = bucket.ledgers[i]
    beneath[i] = '{' .. table.concat(spellMembers(spellMembers({}, LEDGER_COUNTS, ledger), LEDGER_NOTES, ledger), ',') .. '}'
    peak = max(peak, ledger.burst)
  end
  -- The usual case is left out: the node that writes has just named the limit.
  local implied = ttl and bucket.heldUntil == bucket.at + ttl
  if implied then bucket.heldUntil = 0 end
  local members = spellMembers({}, NAMED, bucket)
  spellMembers(members, LEDGER_NOTES, current)
  -- An earlier release would keep the tokens that an override has added when the override
  -- ends. So the level that it reads is without them, and the whole level is stored by name.
  local level = current.level - min(bucket.raised, max(0, current.level))
  spellMembers(members, { 'level', 'peak', 'overrideRate', 'overrideBurst' }, {
    level = level ~= current.level and current.level, peak = peak > own.burst and peak,
    overrideRate = current ~= own and current.rate, overrideBurst = current ~= own and current.burst,
  })
  if bucket.leases > 0 then members[#members + 1] = '"used":' .. digits(current.used) end
  if #beneath > 0 then members[#members + 1] = '"beneath":[' .. table.concat(beneath, ',') .. ']' end
  return digits(VERSION) .. ',' .. digits(level) .. ',' .. digits(bucket.at) .. ',' .. spellLimit(own.rate, own.burst)
    .. ',{' .. table.concat(members, ',') .. '},"' .. bucket.receipts .. '"' .. (implied and spellTTL(ttl) or '')
end

-- A key with leases is a hash, and Redis can turn a string into one only by deleting
-- it first. While a Cluster slot is migrating, the write after that would fail, and
-- the bucket would be gone. A missing key of the same slot fails in the same way, so
-- asking for one tells in advance.
local function canHoldLeases(stored)
  if stored.kind ~= 'string' then return true end
  local answer = redis.pcall('TYPE', stored.key .. '{' .. stored.key .. '}')
  return not (type(answer) == 'table' and answer.err and string.find(answer.err, 'non local key', 1, true))
end

local function save(stored, bucket, ttl)
  tidy(bucket)
  local key, life = stored.key, lifeOf(bucket, ttl or DEFAULT_TTL)
  local text = spellBucket(bucket, ttl)
  if bucket.leases == 0 then return writeString(key, text, life) end

  if stored.kind == 'string' then command('DEL', key) end
  for node in pairs(stored.ended) do command('HDEL', key, node) end
  if stored.lease then
    command('HSET', key, 'bucket', text, stored.lease.node, spellLease(stored.lease))
  else
    command('HSET', key, 'bucket', text)
  end
  local milliseconds = spellLife(life)
  if milliseconds then command('PEXPIRE', key, milliseconds) else command('PERSIST', key) end
end

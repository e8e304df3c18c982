-- Operators' requests. Each gets the bucket as it is now, and returns its reply.

local INSPECTED = { 'level', 'rate', 'burst', 'override', 'pause', 'reset', 'standing', 'recalled', 'credit', 'refused', 'idle' }

local function inspect(bucket, leases, idle)
  local now, ledger, texts = bucket.at, inForce(bucket), {}
  for i, lease in ipairs(leases or {}) do
    lease.life = lease.expiry - now
    texts[i] = '{' .. table.concat(spellMembers({ '"id":"' .. lease.node .. '"' }, { 'cap', 'rate', 'demand', 'life' }, lease), ',') .. '}'
  end
  local members = spellMembers({ '"leases":[' .. table.concat(texts, ',') .. ']' }, INSPECTED, {
    level = min(ledger.burst, ledger.level), rate = ledger.rate, burst = ledger.burst,
    override = max(0, bucket.overrideUntil - now), pause = max(0, bucket.pausedUntil - now),
    reset = bucket.resetAt > 0 and untilReset(bucket),
    standing = min(1, bucket.standing), recalled = max(now, bucket.standing, bucket.recall) - now,
    credit = bucket.credit, refused = bucket.refused, idle = bucket.refused > 0 and idle,
  })
  return '{' .. table.concat(members, ',') .. '}'
end

-- Spells the bucket for a move to another key. Leases cannot follow it, so they count as spent.
local function export(bucket, leases)
  for _, lease in ipairs(leases or {}) do writeOff(bucket, lease) end
  reconcile(bucket)
  bucket.receipts = ''
  tidy(bucket)
  return spellBucket(bucket)
end

-- Returns what the limiter's roster must hear after a change: for how long no node may use its
-- share of the key. It also says whether nodes have used the key without a standing lease.
local function describeHold(bucket)
  local held = max(bucket.at, bucket.overrideUntil, bucket.pausedUntil) - bucket.at
  return format('{"at":%s,"held":%s,"unshared":%s}', digits(bucket.at), digits(held), tostring(bucket.standing == 0 and ownLedger(bucket).burst > 0))
end

local function operate(stored, request)
  local op = request.op
  local reading = op == 'inspect' or op == 'export'
  if reading and stored.kind == 'none' then return '' end
  local bucket, idle, leases = load(stored, request, reading)
  if op == 'inspect' then return inspect(bucket, leases, idle) end
  if op == 'export' then return digits(bucket.at - idle) .. ' ' .. export(bucket, leases) end

  local ends = min(FOREVER, bucket.at + (request.period or 0))
  if op == 'override' then
    setOverride(bucket, request.rate, request.burst, ends)
  elseif op == 'clear' then
    endOverride(bucket)
    bucket.pausedUntil = 0
  elseif op == 'pause' then
    bucket.pausedUntil = max(bucket.pausedUntil, ends)
  elseif op == 'reset' then
    reset(bucket)
  elseif op == 'grant' then
    addCredit(bucket, request.tokens)
  elseif op == 'import' then
    -- A move that is cut short is run again, so it leaves a receipt as a sync does.
    local last = takeRecord(stored, bucket, request.node)
    if last and last.seq >= request.seq then return describeHold(bucket) end
    local other = parseBucket(request.bucket, 'string')
    if stored.kind == 'none' then bucket = other else merge(bucket, other) end
    bucket.receipts = bucket.receipts .. newestReceipt(request.node, request.seq, 0)
  end
  save(stored, bucket)
  return describeHold(bucket)
end

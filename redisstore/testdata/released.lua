-- The global bucket. KEYS[i] is a bucket and ARGV[i] a JSON request for it; the
-- reply is one string per key. Times are microseconds, rates tokens a second.
--
-- Why the limit holds: a lease is a slice of the bucket, and what is left here
-- refills at rate - sum of leased rates, up to burst - sum of caps. A node
-- lowers its slice before it says so and raises it only after we have, so the
-- slices never add up to more than one bucket.

local VERSION = 1
local EPSILON = 0.000000001 -- ten tenths of a token must make one
local FULL = 1e15 -- the largest burst: the level of a bucket nobody has used
local FOREVER = 2 ^ 53
local RATE_SHARE = 0.99 -- the rest serves a node until it has a lease
local BURST_SHARE = 0.7 -- the rest collects the rate while leases change hands
local COLD_MEMORY = 4 -- TTLs over which the demand of cold nodes is averaged

-- What a bucket stores beside level, time and limit, where it is not zero.
local EXTRAS = {
  leases = 0, caps = 0, rates = 0, demand = 0, unserved = 0, coldDemand = 0, scanAt = 0, lastExpiry = 0,
  heldUntil = 0, peak = 0, skew = 0, pausedUntil = 0, overrideUntil = 0, overrideRate = 0, overrideBurst = 0,
  drainUntil = 0, drainId = 0, drainSince = 0, warmAt = 0, warm = 0,
}
local ZERO_BY_DEFAULT = { __index = EXTRAS }

local min, max, ceil, format, call = math.min, math.max, math.ceil, string.format, redis.call
local time = call('TIME')
local clock = time[1] * 1e6 + time[2]

-- Formatting is the dearest part of a cold sync, and a batch repeats its numbers.
-- The keys are negative because gopher-lua would grow an array up to a positive one.
local known = { [0] = '0' }
local function digits(x)
  if x < 0 then return format('%.17g', x) end
  local text = known[-x] or format('%.17g', x)
  known[-x] = text
  return text
end

-- Arithmetic ------------------------------------------------------------------

local function limitAt(b, t)
  local rate, burst = b.rate, b.burst
  if t < b.overrideUntil then rate, burst = b.overrideRate, b.overrideBurst end
  if t < b.warmAt then rate = rate * (1 - (b.warmAt - t) / b.warm * 2 / 3) end
  return rate, burst
end

-- The unleased slice: its rate and its room.
local function unleased(b, t)
  local rate, burst = limitAt(b, t)
  return max(0, rate - b.rates), max(0, burst - b.caps), burst
end

-- A burst of 0 blocks the key, and keeps its level for afterwards.
local function refill(b, to)
  if b.at < b.overrideUntil and b.overrideUntil < to then refill(b, b.overrideUntil) end
  local free, room, burst = unleased(b, (b.at + to) / 2)
  if burst > 0 then b.level = min(room, b.level + free * (to - b.at) / 1e6) end
  b.at = to
end

local function timeToHold(b, n)
  if b.level + EPSILON >= n then return 0 end
  return min(FOREVER, ceil((n - b.level) / unleased(b, b.at) * 1e6))
end

-- Adds a lease to the bucket's sums, or with sign -1 takes it out.
local function count(b, lease, sign)
  b.leases = b.leases + sign
  b.caps = max(0, b.caps + sign * lease.cap)
  b.rates = max(0, b.rates + sign * lease.rate)
  b.demand = max(0, b.demand + sign * lease.demand)
  if lease.cap == 0 then b.unserved = max(0, b.unserved + sign * lease.demand) end
end

-- Storage: a string, or with leases a hash of 'bucket' and a field per lease ---

local function parseLease(field, text)
  local split = string.find(text, ']', 1, true)
  local v = cjson.decode(string.sub(text, 1, split))
  return {
    field = field, seq = v[1], stamp = v[2], cap = v[3], rate = v[4], demand = v[5],
    expiry = v[6], unacked = v[7], split = split,
  }
end

-- Lapses the leases that have expired, refilling piecewise around each, and
-- returns the rest. Most calls skip it: scanAt is the earliest expiry.
local function scan(b, now)
  local all, live, lapsed = call('HGETALL', b.key), {}, {}
  b.leases, b.caps, b.rates, b.demand, b.unserved, b.scanAt = 0, 0, 0, 0, 0, FOREVER
  for i = 1, #all, 2 do
    if all[i] ~= 'bucket' then
      local lease = parseLease(all[i], all[i + 1])
      count(b, lease, 1)
      if lease.expiry > now then
        live[#live + 1], b.scanAt = lease, min(b.scanAt, lease.expiry)
      else
        lapsed[#lapsed + 1] = lease
      end
    end
  end
  table.sort(lapsed, function(x, y) return x.expiry < y.expiry end)
  b.gone = {}
  for _, lease in ipairs(lapsed) do
    refill(b, max(b.at, lease.expiry))
    count(b, lease, -1)
    b.gone[lease.field] = true
  end
  -- When a large fleet dies, scans take a bounded share of the server's time.
  b.scanAt = max(b.scanAt, now + 50 * b.leases)
  return live
end

local function load(key, q)
  local kind = call('TYPE', key).ok
  if kind == 'none' then
    local b = { key = key, kind = kind, level = FULL, at = clock, rate = 0, burst = 0, idle = FOREVER }
    return setmetatable(b, ZERO_BY_DEFAULT)
  end
  local text = kind == 'string' and call('GET', key) or kind == 'hash' and call('HGET', key, 'bucket')
  local ok, v = pcall(cjson.decode, '[' .. (text or '') .. ']')
  ok = ok and type(v) == 'table' and type(v[1]) == 'number' and v[2] ~= nil
  if ok and v[1] > VERSION then
    error(format('the bucket has format version %d, newer than the version %d that this release reads', v[1], VERSION), 0)
  elseif not ok or v[1] ~= VERSION or type(v[5]) ~= 'number' or v[3] < 1e9 then
    error('the key holds foreign data of type ' .. kind .. ', not a bucket', 0)
  end
  local b = setmetatable(v[6] or {}, ZERO_BY_DEFAULT)
  b.key, b.kind, b.long, b.level, b.at, b.rate, b.burst = key, kind, v[6] ~= nil, v[2], v[3], v[4], v[5]
  if b.rate < 0 then b.rate = -b.rate / 3600 end
  if b.heldUntil == 0 then b.heldUntil = b.at + q.ttl end
  b.peak = max(b.peak, b.burst)
  -- The bucket's own clock never runs backward, so a step back adds nothing and
  -- lengthens no lease, pause or override.
  if clock + b.skew < b.at then b.skew, b.long = b.at - clock, true end
  local now = clock + b.skew
  b.idle = now - b.at
  if kind == 'hash' and (now >= b.scanAt or q.op == 'inspect') then b.live = scan(b, now) end
  refill(b, now)
  return b
end

local function formatExtras(b, q)
  local now, fields = b.at, {}
  if b.leases == 0 then
    b.caps, b.rates, b.demand, b.unserved, b.coldDemand, b.scanAt, b.lastExpiry = 0, 0, 0, 0, 0, 0, 0
  end
  if b.heldUntil == now + q.ttl then b.heldUntil = 0 end
  if b.peak == b.burst then b.peak = 0 end
  if b.pausedUntil <= now then b.pausedUntil = 0 end
  if b.overrideUntil <= now then b.overrideUntil, b.overrideRate, b.overrideBurst = 0, 0, 0 end
  if b.drainUntil <= now then b.drainUntil, b.drainId, b.drainSince = 0, 0, 0 end
  for name in pairs(EXTRAS) do
    if b[name] ~= 0 then fields[#fields + 1] = '"' .. name .. '":' .. digits(b[name]) end
  end
  return #fields > 0 and ',{' .. table.concat(fields, ',') .. '}' or ''
end

-- The key lives until it says nothing that a missing key would not.
local function save(b, q)
  local life, extras = 0, ''
  if b.level < b.peak then life = (b.peak - b.level) / b.rate * 1e6 end
  if b.long then
    local cold = b.warm > 0 and b.at + b.warm + q.ttl or 0
    life = life + max(b.at, b.leases > 0 and b.lastExpiry or 0, b.pausedUntil, b.overrideUntil, b.drainUntil, cold) - b.at
    extras = formatExtras(b, q)
  end
  -- Most keys are cold, so bytes count: 1/60 a second is written as -60, an hour's tokens.
  local rate = b.rate
  local hourly = rate % 1 > 0 and math.floor(rate * 3600 + 0.5)
  if hourly and hourly / 3600 == rate then rate = -hourly end
  local text = digits(VERSION) .. ',' .. digits(b.level) .. ',' .. digits(b.at) .. ',' .. digits(rate) .. ',' .. digits(b.burst) .. extras
  local ms = b.at + life < FOREVER and digits(ceil(life / 1000) + 1)
  if b.leases == 0 then
    if ms then call('SET', b.key, text, 'PX', ms) else call('SET', b.key, text) end
    return
  end
  if b.kind == 'string' then call('DEL', b.key) end
  for field in pairs(b.gone or {}) do call('HDEL', b.key, field) end
  if b.field then call('HSET', b.key, 'bucket', text, b.field, b.record) else call('HSET', b.key, 'bucket', text) end
  if ms then call('PEXPIRE', b.key, ms) else call('PERSIST', b.key) end
end

-- A sync ----------------------------------------------------------------------

-- Of nodes that disagree, the larger limit stands until none has named it for a TTL.
local function adoptLimit(b, q)
  if b.at >= b.heldUntil or b.burst == 0 or q.rate > b.rate or (q.rate == b.rate and q.burst >= b.burst) then
    b.burst, b.heldUntil = q.burst, b.at + q.ttl
    if q.burst > 0 then b.rate = q.rate end -- a blocked key still expires
  end
  b.peak = max(b.peak, q.burst)
  if b.peak > q.burst or b.rate ~= q.rate then b.long = true end
  if b.long then -- cut the level to the limit in force
    refill(b, b.at)
  elseif b.burst > 0 then
    b.level = min(b.level, b.burst)
  end
  if q.warm then
    b.warm, b.long = q.warm, true
    if b.idle >= q.warm + q.ttl then
      local _, burst = limitAt(b, b.at)
      b.warmAt = b.at + q.warm
      b.level = min(b.level, max(burst / 3, (q.wait or q.take or { 1 })[1]))
    end
  end
end

-- Cuts the lease to what the node keeps, and takes back what the node gave or
-- never received: unacked is what was granted, less given, since its last reply.
local function lower(b, q, old)
  local lease = { stamp = b.at, cap = 0, rate = 0, demand = q.demand or 0, expiry = b.at, unacked = 0, oldCap = 0, oldRate = 0 }
  if old then
    local known = old.stamp == q.stamp
    local back = (known and old.seq == q.ack) and 0 or old.unacked
    if known then
      lease.stamp, lease.expiry, lease.unacked = old.stamp, old.expiry, -(q.give or 0)
      lease.cap, lease.rate = min(old.cap, q.keep or 0), min(old.rate, q.keptRate or 0)
      lease.oldCap, lease.oldRate = old.cap, old.rate
    end
    b.level = b.level + max(0, min(back - lease.unacked, old.cap - lease.cap))
    count(b, old, -1)
  end
  count(b, lease, 1)
  lease.keep = lease.cap
  return lease
end

local function take(b, sizes)
  local taken, asked = 0, 0
  for _, n in ipairs(sizes) do
    asked = asked + n
    if b.level + EPSILON >= n then b.level, taken = b.level - n, taken + n end
  end
  return taken, asked
end

-- Spends for waiters in order, into debt, while their turn is at most `ahead` away.
local function reserve(b, q, delays, ahead)
  local _, room = unleased(b, b.at)
  for i = #delays + 1, #q.wait do
    local delay = timeToHold(b, q.wait[i])
    if q.wait[i] > room + EPSILON or delay > min(ahead, q.patience[i]) then return end
    b.level, delays[i] = b.level - q.wait[i], delay
  end
end

-- A waiter that cannot reserve starts a drain: nobody else gets tokens or a
-- longer lease until it fits. Returns when the node should ask again.
local function reserveOrDrain(b, q, delays)
  local ahead = b.rates > 0 and q.ttl / 4 or q.ttl
  reserve(b, q, delays, ahead)
  local i = #delays + 1
  local n = q.wait[i]
  if not n then return 0 end
  local rate, burst = limitAt(b, b.at)
  if n <= burst and (n - b.level - b.caps) * 1e6 <= rate * q.patience[i] then
    b.drainUntil, b.drainId, b.drainSince = b.at + q.ttl, q.id, b.at - q.waited[i]
  end
  if b.caps > 0 then return q.ttl / 16 end
  return max(0, timeToHold(b, n) - ahead / 2)
end

-- A node's share is its part of the fleet's demand, so each admits the same
-- fraction of its requests. Half of the burst goes by head count, because a
-- light node needs more cap per request than a heavy one.
local function advise(b, q, lease)
  local rate, burst = limitAt(b, b.at)
  local share = lease.demand / (b.demand + b.coldDemand)
  local cap = q.wantRate and BURST_SHARE * burst * (share + 1 / b.leases) / 2 or burst / (b.leases + 1)
  cap = min(cap, q.wantCap)
  if cap < q.leastCap then return 0, 0 end
  local want = q.wantRate or 0
  -- Rate that a pool does not need overflows it, while a deep deficit here could use it.
  if (burst - b.caps - b.level) * 1e6 > rate * q.ttl / 2 then
    want = min(want, max(q.demand / 8, min(0.9 * q.demand, q.demand - cap * 1e6 / q.ttl)))
  end
  return cap, min(want, RATE_SHARE * rate * share)
end

local function resize(b, lease, cap, rate)
  count(b, lease, -1)
  lease.cap, lease.rate = cap, rate
  count(b, lease, 1)
end

local function raise(b, q, lease, cap, rate)
  local limit, burst = limitAt(b, b.at)
  cap = min(cap, (burst - b.caps + lease.cap) / 2)
  if cap < q.leastCap then cap = 0 end
  cap = max(lease.cap, cap)
  rate = cap > 0 and min(rate, RATE_SHARE * limit - b.rates + lease.rate) or 0
  resize(b, lease, cap, max(lease.rate, rate))
end

-- What a lease must leave behind for the nodes that have none.
local function setAside(b, q)
  local demand = b.coldDemand + b.unserved
  if demand * q.ttl / 1e6 < 0.01 then return 0 end
  local _, room = unleased(b, b.at)
  local perTTL = limitAt(b, b.at) * q.ttl / 1e6
  return math.floor(min(room / 4, perTTL * demand / (b.demand + b.coldDemand) / 4 + min(1, perTTL / 10)))
end

-- Serves the callers whose tokens are here now, waiters first.
local function serve(b, q, out)
  local asked = 0
  if q.wait and not out.shut then reserve(b, q, out.delays, 0) end
  out.waiting = q.wait and #out.delays < #q.wait
  if q.take and not out.shut and not out.waiting then out.spent, asked = take(b, q.take) end
  local memory = COLD_MEMORY * q.ttl
  b.coldDemand = b.coldDemand * math.exp(-b.idle / memory)
  if not q.demand and b.rates > 0 then b.coldDemand = b.coldDemand + asked * 1e6 / memory end
end

-- Extends and raises the lease. It is not extended while the slices exceed a
-- lowered limit or a debt would take long to pay, and does not grow while
-- waiters count on the unleased rate to pay theirs.
local function renew(b, q, lease, out)
  local now, debtTime = b.at, timeToHold(b, 0)
  local rate, burst = limitAt(b, now)
  local life = now < b.overrideUntil and q.ttl or b.heldUntil - now
  if q.wantCap and not out.shut and debtTime <= q.ttl / 2 and life >= q.ttl / 4 then
    out.fairCap, out.fairRate = advise(b, q, lease)
  end
  local extend = out.fairCap > 0 and b.caps <= burst and b.rates <= rate
  if extend then
    out.life = life
  elseif lease.rate == 0 and (lease.cap == 0 or b.caps <= burst) then -- only pinned tokens, or none
    out.life = q.ttl
  else
    out.life = max(0, lease.expiry - now)
  end
  if q.hold and out.life > 0 then -- lent, not spent: the node may still give them back
    out.granted, out.spent = out.spent, 0
    resize(b, lease, lease.cap + out.granted, lease.rate)
  end
  if extend and debtTime > 0 then
    raise(b, q, lease, min(out.fairCap, lease.oldCap), min(out.fairRate, lease.oldRate))
  elseif extend then
    raise(b, q, lease, out.fairCap, out.fairRate)
  end
end

-- Books the waiters that are left, and returns when their node should ask again.
local function queue(b, q, lease, out)
  if out.shut then
    local _, burst = limitAt(b, b.at)
    return max(q.ttl / 16, b.pausedUntil - b.at, burst > 0 and timeToHold(b, q.wait[1]) or q.ttl)
  end
  if q.reserve and lease.rate <= lease.oldRate then return reserveOrDrain(b, q, out.delays) end
  return timeToHold(b, 0) -- a new rate will serve them, or can be had once the debt is paid
end

-- Grants tokens up to the cap. What a raised cap leaves no room for goes with it.
local function fill(b, q, lease, out)
  if lease.cap > 0 then out.aside = setAside(b, q) end
  if out.fairCap > 0 and out.life > 0 then
    local _, room = unleased(b, b.at)
    local more = max(0, min(lease.cap - lease.keep - out.granted, b.level - (q.fill and out.aside or room)))
    b.level, out.granted = b.level - more, out.granted + more
  end
  refill(b, b.at)
end

local function formatReply(b, q, lease, out)
  local now = b.at
  local free, room, burst = unleased(b, now)
  local overridden = now < b.overrideUntil
  if b.leases == 0 and not (out.waiting or out.shut or overridden) and free == q.rate and burst == q.burst then
    return digits(out.spent) .. ' ' .. digits(b.level)
  end
  for i, delay in ipairs(out.delays) do out.delays[i] = format(' %d', delay) end
  return format('%d %.17g %.17g %d %.17g %.17g %d %d %d %d %d %.17g %.17g %.17g %d %.17g %.17g%s',
    out.spent, min(room, b.level - min(out.aside, max(0, b.level))), overridden and b.overrideRate or b.rate, burst, free, room,
    max(0, b.overrideUntil - now), max(0, b.pausedUntil - now), now < b.drainUntil and 1 or 0, min(out.retry, q.ttl / 2),
    lease.stamp, lease.cap, lease.rate, out.granted, out.life, out.fairCap, out.fairRate, table.concat(out.delays))
end

local function sync(b, q)
  local field, old = q.id and format('%d', q.id), nil
  if field and b.kind == 'hash' and not (b.gone and b.gone[field]) then
    local text = call('HGET', b.key, field)
    old = text and parseLease(field, text)
    if old and q.seq <= old.seq then return string.sub(text, old.split + 1) end -- a repeat changes nothing
  end
  adoptLimit(b, q)
  local now, lease = b.at, (field or b.long) and lower(b, q, old)
  if lease or q.owed then
    b.level = b.level - (q.owed or 0)
    refill(b, now)
  end
  if not lease then -- a cold key
    local spent = q.take and b.burst > 0 and take(b, q.take) or 0
    return digits(spent) .. ' ' .. digits(min(b.level, b.burst))
  end

  -- The oldest waiter in the fleet owns the drain.
  if b.drainId == q.id or (q.wait and now - q.waited[1] < b.drainSince) then b.drainUntil = 0 end
  local _, burst = limitAt(b, now)
  local out = {
    shut = burst == 0 or now < b.pausedUntil or now < b.drainUntil,
    spent = 0, delays = {}, retry = 0, granted = 0, aside = 0, fairCap = 0, fairRate = 0,
  }
  serve(b, q, out)
  renew(b, q, lease, out)
  if out.waiting then out.retry = queue(b, q, lease, out) end
  fill(b, q, lease, out)

  b.long = true
  if lease.cap == 0 and lease.demand == 0 then
    count(b, lease, -1)
    lease.stamp, b.gone = 0, b.gone or {}
    if old then b.gone[field] = true end
    return formatReply(b, q, lease, out)
  end
  local reply, expiry = formatReply(b, q, lease, out), max(lease.expiry, now + out.life)
  b.scanAt, b.lastExpiry = b.scanAt > 0 and min(b.scanAt, expiry) or expiry, max(b.lastExpiry, expiry)
  b.field, b.record = field, format('[%d,%d,%.17g,%.17g,%.17g,%d,%.17g]%s',
    q.seq, lease.stamp, lease.cap, lease.rate, lease.demand, expiry, lease.unacked + out.granted, reply)
  return reply
end

-- Operators' requests -----------------------------------------------------------

local function change(b, q)
  b.long = true
  local ends = min(FOREVER, b.at + (q.period or 0))
  if q.op == 'override' then
    b.overrideRate, b.overrideBurst, b.overrideUntil = q.rate, q.burst, ends
  elseif q.op == 'clear' then
    b.overrideUntil, b.pausedUntil = 0, 0
  elseif q.op == 'pause' then
    b.pausedUntil = max(b.pausedUntil, ends)
  elseif q.op == 'reset' then
    b.level = FULL
  end
  return ''
end

local function inspect(b)
  if b.kind == 'none' then return '' end
  local now, leases = b.at, {}
  for i, lease in ipairs(b.live or {}) do
    leases[i] = format('{"id":"%s","cap":%.17g,"rate":%.17g,"demand":%.17g,"life":%d}',
      lease.field, lease.cap, lease.rate, lease.demand, lease.expiry - now)
  end
  local _, room, burst = unleased(b, now)
  return format('{"level":%.17g,"rate":%.17g,"burst":%d,"override":%d,"pause":%d,"leases":[%s]}',
    min(room, b.level), now < b.overrideUntil and b.overrideRate or b.rate, burst,
    max(0, b.overrideUntil - now), max(0, b.pausedUntil - now), table.concat(leases, ','))
end

-- One key's fault must not cost the others their replies: '!' marks a fault of
-- the key, '-' one of the server. Every sync writes, so that a replica or a full
-- server shows as a fault, never as a refusal.
local fault
local requests = {} -- in a batch of cold keys most are alike
local function run(key, text)
  fault = '!'
  local q = requests[text] or cjson.decode(text)
  requests[text] = q
  local b = load(key, q)
  if q.op == 'inspect' then return inspect(b) end
  local reply = (q.op and change or sync)(b, q)
  fault = '-'
  save(b, q)
  return reply
end

local replies = {}
for i, key in ipairs(KEYS) do
  local ok, reply = pcall(run, key, ARGV[i])
  replies[i] = ok and reply or fault .. (type(reply) == 'table' and reply.err or tostring(reply))
end
return replies

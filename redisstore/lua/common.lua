-- What the cold path and the general path share.

local min, max, floor, ceil, format = math.min, math.max, math.floor, math.ceil, string.format

local VERSION = 1 -- of the stored format
local SECOND = 1e6
local DEFAULT_TTL = SECOND -- a part of the stored format, which leaves it out
local FOREVER = 2 ^ 53 -- the largest whole number that Lua holds exactly
local EPSILON = 0.000000001 -- absorbs rounding, so that ten tenths of a token make one

-- The reply to a sync that has run before.
local REPEAT = '{"repeat":1}'

-- The first character of a failed key's reply says whose fault it was. An error is
-- the server's if it comes from a Redis command, and otherwise the stored value's.
local SERVER_FAULT, BAD_BUCKET = '-', '!'
local fault

local function command(...)
  fault = SERVER_FAULT
  local result = redis.call(...)
  fault = BAD_BUCKET
  return result
end

local time = command('TIME')
local clock = time[1] * SECOND + time[2]

-- Spells a number so that it reads back the same. That is the dearest part of a cold
-- sync, and a batch repeats its numbers, so each is spelt once. The table's keys are
-- negative because gopher-lua would grow an array up to a positive one.
local spelt = { [0] = '0' }
local function digits(x)
  if x < 0 then return format('%.17g', x) end
  local text = spelt[-x] or format('%.17g', x)
  spelt[-x] = text
  return text
end

-- Spells a limit as it is stored. Most keys are cold, so bytes count: a rate of 1/60
-- is written as -60, which means 60 tokens an hour.
local function spellLimit(rate, burst)
  local hourly = rate % 1 > 0 and floor(rate * 3600 + 0.5)
  if hourly and hourly / 3600 == rate then rate = -hourly end
  return digits(rate) .. ',' .. digits(burst)
end

-- Spells the last field of a bucket, the TTL of the node that wrote it.
local function spellTTL(ttl)
  return ttl == DEFAULT_TTL and '' or ',' .. digits(ttl)
end

-- Returns a key's life in milliseconds, or false if it is never to expire. Redis
-- counts from the start of the current millisecond, hence the extra one.
local function spellLife(life)
  return clock + life < FOREVER and digits(ceil(life / 1000) + 1)
end

local lastText, lastLife -- of the last string written

local function writeString(key, text, life)
  lastText, lastLife = text, life
  local milliseconds = spellLife(life)
  if milliseconds then command('SET', key, text, 'PX', milliseconds) else command('SET', key, text) end
end

-- Tries the calls in order. It returns the total of those that the level covers, and
-- whether any is refused.
local function fitting(level, sizes)
  local total, refused = 0, false
  for i = 1, #sizes do
    if level - total + EPSILON >= sizes[i] then total = total + sizes[i] else refused = true end
  end
  return total, refused
end

-- The log of changes is one hash:
--
--   newest    the number of the latest record
--   N         record N: "MILLISECONDS JSON"
--
-- The script uses only commands that a limiter's ACL already allows.
local key, operation, kept = KEYS[1], ARGV[1], tonumber(ARGV[2])
local newest = tonumber(redis.call('HGET', key, 'newest') or 0)
local function field(number) return string.format('%d', number) end

if operation == 'read' then
  local before, count, reply = tonumber(ARGV[3]), tonumber(ARGV[4]), {}
  local first = before > 0 and math.min(newest, before - 1) or newest
  for number = first, math.max(1, first - count + 1), -1 do
    local record = redis.call('HGET', key, field(number))
    if record then reply[#reply + 1] = field(number) .. ' ' .. record end
  end
  return reply
end

-- A client sends a write again if the reply is lost. Each record has a random ID, so only a repeat is the same.
local record = ARGV[3]
if string.sub(redis.call('HGET', key, field(newest)) or '', -#record) == record then return {} end
local now = redis.call('TIME')
local stamp = string.format('%d ', now[1] * 1000 + math.floor(now[2] / 1000))
redis.call('HSET', key, 'newest', field(newest + 1), field(newest + 1), stamp .. record)
redis.call('HDEL', key, field(newest + 1 - kept))
return {}

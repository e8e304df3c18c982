-- The rules and their history are one hash, so that a Cluster keeps them together:
--
--   current    the stamp of the newest version: "NUMBER MILLISECONDS"
--   text:N     the file of version N
--   stamp:N    its stamp
--   about:N    JSON that says who wrote it, and why
--
-- The script uses only commands that a limiter's ACL already allows.
local key, operation, kept = KEYS[1], ARGV[1], tonumber(ARGV[2])
local newest = tonumber(string.match(redis.call('HGET', key, 'current') or '0', '^%d+'))

local function field(name, number) return string.format('%s:%d', name, number) end

-- Appends a version's stamp and description to a reply, if the version is kept.
local function describe(reply, number)
  local stamp = redis.call('HGET', key, field('stamp', number))
  if stamp then
    reply[#reply + 1] = stamp
    reply[#reply + 1] = redis.call('HGET', key, field('about', number))
  end
  return reply
end

if operation == 'history' then
  local reply = {}
  for number = newest, math.max(1, newest - kept + 1), -1 do describe(reply, number) end
  return reply
end

if operation == 'get' then
  local number = ARGV[3] == '0' and newest or tonumber(ARGV[3])
  local text = redis.call('HGET', key, field('text', number))
  return text and describe({text}, number) or {}
end

local replaces, text, about = tonumber(ARGV[3]), ARGV[4], ARGV[5]
-- Writing what is there changes nothing. That also covers a client that sends a write
-- again because the reply was lost.
if redis.call('HGET', key, field('text', newest)) == text then return describe({'stored'}, newest) end
if replaces ~= newest then return describe({'stale'}, newest) end

local number, now = newest + 1, redis.call('TIME')
local stamp = string.format('%d %d', number, now[1] * 1000 + math.floor(now[2] / 1000))
redis.call('HSET', key, 'current', stamp, field('stamp', number), stamp, field('text', number), text, field('about', number), about)
redis.call('HDEL', key, field('stamp', number - kept), field('text', number - kept), field('about', number - kept))
return describe({'stored'}, number)

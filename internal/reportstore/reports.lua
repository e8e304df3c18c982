-- A node's reports are one hash:
--
--   status     its last status, as JSON
--   files      its rules files, as JSON
--   newest     the number of its latest step
--   step:N     "NUMBER MILLISECONDS JSON": the latest step whose number leaves the remainder N, and when it ended
--
-- The list of nodes is another, with the time at which each drops off it. The script
-- uses only commands that a limiter's ACL already allows.
local key, operation = KEYS[1], ARGV[1]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- This many steps cover over five minutes, and nothing outlives them for long.
local keptSteps, life = 72, 360000
local function stepField(number) return string.format('step:%d', number % keptSteps) end

if operation == 'write' then
  local number, step, status, files = tonumber(ARGV[2]), ARGV[3], ARGV[4], ARGV[5]
  local newest = redis.call('HGET', key, 'newest')
  if newest and tonumber(newest) > number then return {'late'} end
  redis.call('HSET', key, 'newest', ARGV[2], 'status', status, stepField(number), string.format('%d %d ', number, now) .. step)
  if files ~= '' then redis.call('HSET', key, 'files', files) end
  redis.call('PEXPIRE', key, life)
  return {newest and 'known' or 'fresh'}
end

if operation == 'read' then
  local newest = tonumber(redis.call('HGET', key, 'newest') or 0)
  if newest == 0 then return {} end
  -- A reader that gets 'more' asks again, so that no one call holds Redis up.
  local reply, size = {string.format('%d', now), 'all', redis.call('HGET', key, 'status')}, 0
  for number = math.max(tonumber(ARGV[2]), newest - keptSteps + 1), newest do
    local step = redis.call('HGET', key, stepField(number))
    if step then
      if size > 262144 and #reply > 4 then
        reply[2] = 'more'
        break
      end
      reply[#reply + 1], size = step, size + #step
    end
  end
  return reply
end

-- What is left is to enlist a node. One caller a minute takes the expired ones off the list.
if now >= tonumber(redis.call('HGET', key, 'pruneAt') or 0) then
  local fields = redis.call('HGETALL', key)
  for i = 1, #fields, 2 do
    if tonumber(fields[i + 1]) <= now then redis.call('HDEL', key, fields[i]) end
  end
  redis.call('HSET', key, 'pruneAt', string.format('%d', now + 60000))
end
redis.call('HSET', key, ARGV[2], string.format('%d', now + life))
redis.call('PEXPIRE', key, life)
return {'enlisted'}

-- Takes up to a batch of tokens from a plain token bucket, and returns how many.
local rate, burst, batch = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local stored = redis.call('HMGET', KEYS[1], 'level', 'at')
local level = burst
if stored[1] then
  level = math.min(burst, stored[1] + rate * math.max(0, now - stored[2]))
end
local taken = math.min(batch, math.floor(level))
redis.call('HSET', KEYS[1], 'level', string.format('%.6f', level - taken), 'at', string.format('%.6f', now))
redis.call('EXPIRE', KEYS[1], string.format('%d', math.ceil(burst / rate)))
return taken

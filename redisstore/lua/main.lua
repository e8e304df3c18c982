-- The global bucket. KEYS[i] is a bucket or a roster, ARGV[i] a JSON request for it,
-- and the reply is one string for each key. Times are microseconds on Redis's clock,
-- and rates are tokens a second. ARCHITECTURE.md defines the terms.
--
-- Package redisstore replaces each include line with the part that it names. A
-- part may use the locals of those before it.

--#include common.lua
--#include receipts.lua
--#include periods.lua

-- Redis creates a script's functions anew on every call. Most calls are for cold
-- keys only, so everything else is created when a key first needs it.
local function loadColdStanding()
  --#include standing.lua
  --#include cold_standing.lua
end

--#include cold.lua

local function loadGeneralPath()
  --#include standing.lua
  --#include bucket.lua
  --#include limits.lua
  --#include credit.lua
  --#include calendar.lua
  --#include storage.lua
  --#include lease.lua
  --#include sizing.lua
  --#include recall.lua
  --#include waiters.lua
  --#include sync.lua
  --#include peek.lua
  --#include operator.lua

  return function(key, kind, text, request)
    local stored = { key = key, kind = kind, text = text }
    return (request.op and operate or request.peek and peek or sync)(stored, request)
  end
end

local function loadRosterPath()
  --#include standing.lua
  --#include records.lua
  --#include news.lua
  --#include roster.lua

  return runRoster
end

local generalPath, rosterPath
local decoded = {} -- by their text, since the requests in a batch are mostly alike

local function run(key, requestText)
  local request = decoded[requestText] or cjson.decode(requestText)
  decoded[requestText] = request
  if request.resets and not (request.periodEnd or findPeriod(request)) then return WRONG_PERIOD .. clockText end
  local kind = command('TYPE', key).ok
  if request.forRoster then
    rosterPath = rosterPath or loadRosterPath()
    return rosterPath(key, kind, request)
  end
  local text = kind == 'string' and command('GET', key) or kind == 'hash' and command('HGET', key, 'bucket')
  -- Redis stops the clock of expiries for a script, but miniredis does not.
  if kind == 'string' and not text then kind = 'none' end

  -- A request does the same to every key that does not exist, so that is worked out once.
  local same = kind == 'none' and request.onMissingKey
  if same then
    writeString(key, same.text, same.life)
    return same.reply
  end
  lastText = nil
  local reply = request.plain and (kind == 'none' or kind == 'string') and coldSync(key, text, request)
  if not reply then
    generalPath = generalPath or loadGeneralPath()
    reply = generalPath(key, kind, text, request)
  end
  if kind == 'none' and lastText and #KEYS > 1 then request.onMissingKey = { text = lastText, life = lastLife, reply = reply } end
  return reply
end

-- One key's fault must not cost the others their replies, so it becomes that key's
-- reply. Every sync writes, so a server that cannot write shows as a fault, and
-- never as a refusal.
local replies = {}
for i, key in ipairs(KEYS) do
  fault = BAD_BUCKET
  local ok, reply = pcall(run, key, ARGV[i])
  if not ok then
    local cause = type(reply) == 'table' and reply.err or tostring(reply)
    -- A client drops its connection to a demoted primary only if the call itself
    -- fails with READONLY. Nothing has been written in that case.
    local readOnly = fault == SERVER_FAULT and string.match(cause, 'READONLY .*')
    if readOnly then return redis.error_reply(readOnly) end
    reply = fault .. cause
  end
  replies[i] = reply
end
return replies

-- The cold path: a shortcut for the commonest sync, in which a node takes, charges
-- or refunds tokens, or waits for some that are there, on a key that has no lease,
-- override or other special state.
-- It stores and answers exactly what the general path would.

local COLD_BUCKET = '^' .. VERSION .. ',([^,]+),(%d+),([^{]*),{([^}]*)},"([^"]*)"(.*)$'
-- A cold key may have `refused` (see noteRefusal), and one of `resetAt` and `standing`.
local REFUSED = '"refused":1'
local clockText = digits(clock)
local coldStanding

-- Works out what the keys of one request have in common.
local function prepare(request)
  request.limitText, request.ttlText = spellLimit(request.rate, request.burst), spellTTL(request.ttl)
  request.usualExtras = request.periodEnd and '"resetAt":' .. digits(request.periodEnd) or ''
  if request.standing then
    coldStanding = coldStanding or loadColdStanding()
    request.hasStanding = coldStanding.cap(request.rate, request.burst) > 0
  end
end

-- Returns the reply, or nothing if the key needs the general path. The text is
-- false for a key that does not exist, which means a full bucket.
local function coldSync(key, text, request)
  local rate, burst = request.rate, request.burst
  if not request.limitText then prepare(request) end
  local levelText, atText, limitText, storedExtras, stored, ttlText
  if text then
    levelText, atText, limitText, storedExtras, stored, ttlText = string.match(text, COLD_BUCKET)
    if limitText ~= request.limitText or ttlText ~= request.ttlText then return end
  end
  local standing, extras, free = nil, request.usualExtras, rate
  if request.hasStanding then
    standing, extras, free = coldStanding.read(request, storedExtras or '')
    if not standing then return end
  end
  local afterRefusal = extras == '' and REFUSED or REFUSED .. ',' .. extras

  local level, receipts, refusedLast = burst, '', storedExtras == afterRefusal
  if text then
    local was, at = tonumber(levelText), tonumber(atText)
    if not was or at > clock or storedExtras ~= extras and not refusedLast then return end
    local others, own = takeReceipt(withTime(stored, atText), request.node)
    if own and request.seq <= own.seq then return REPEAT end
    level, receipts = min(burst, was + free * (clock - at) / SECOND), pruneReceipts(others, clock - RECEIPT_LIFE)
  end

  local owed = request.owed
  if owed then level = min(burst, level - owed) end
  local waitedFor = 0
  for i = 1, request.wait and #request.wait or 0 do waitedFor = waitedFor + request.wait[i].n end
  if waitedFor > 0 and waitedFor > level + EPSILON then return end -- they need turns
  local spent, refused = 0, refusedLast
  if request.take then spent, refused = fitting(level - waitedFor, request.take) end
  level = level - waitedFor - spent

  local stays, toppedUp = true, nil
  if standing then stays, toppedUp = coldStanding.needsNoRecall(request, standing, level, refused) end
  if not stays then return end
  level = level - (toppedUp or 0)

  receipts = receipts .. newestReceipt(request.node, request.seq, waitedFor + spent + (toppedUp or 0), owed and owed < 0)
  local life = level < burst and (burst - level) / rate * SECOND or 0
  if rate == 0 and request.periodEnd then life = min(life, request.periodEnd - clock) end
  if standing then life = coldStanding.life(standing, clock, life) end
  if text or owed then life = max(life, leastLife(receipts)) end
  levelText = digits(level)
  writeString(key, digits(VERSION) .. ',' .. levelText .. ',' .. clockText .. ',' .. request.limitText
    .. ',{' .. (refused and afterRefusal or extras) .. '},"' .. receipts .. '"' .. request.ttlText, life)
  local last = toppedUp and ' +' .. digits(toppedUp) or request.take and refused and refusedLast and ' again' or ''
  return digits(spent) .. ' ' .. levelText .. ' ' .. clockText .. last
end

-- The cold path: a shortcut for the commonest sync, in which a node takes, charges
-- or refunds tokens, or waits for some that are there, on a key that has no lease,
-- override or other special state.
-- It stores and answers exactly what the general path would.

local COLD_BUCKET = '^' .. VERSION .. ',([^,]+),(%d+),([^{]*),{([^}]*)},"([^"]*)"(.*)$'
local REFUSED = '"refused":1' -- the one extra that a cold key may have, beside its reset: see noteRefusal
local clockText = digits(clock)

-- Returns the reply, or nothing if the key needs the general path. The text is
-- false for a key that does not exist, which means a full bucket.
local function coldSync(key, text, request)
  local rate, burst = request.rate, request.burst
  if not request.limitText then
    request.limitText, request.ttlText = spellLimit(rate, burst), spellTTL(request.ttl)
    request.usualExtras = request.periodEnd and '"resetAt":' .. digits(request.periodEnd) or ''
    request.refusedExtras = request.periodEnd and REFUSED .. ',' .. request.usualExtras or REFUSED
  end

  local usual, afterRefusal = request.usualExtras, request.refusedExtras
  local level, receipts, extras = burst, '', usual
  if text then
    local levelText, atText, limitText, storedExtras, stored, ttlText = string.match(text, COLD_BUCKET)
    extras = storedExtras
    if limitText ~= request.limitText or ttlText ~= request.ttlText or extras ~= usual and extras ~= afterRefusal then return end
    local was, at = tonumber(levelText), tonumber(atText)
    if not was or at > clock then return end
    local others, own = takeReceipt(withTime(stored, atText), request.node)
    if own and request.seq <= own.seq then return REPEAT end
    level, receipts = min(burst, was + rate * (clock - at) / SECOND), pruneReceipts(others, clock - RECEIPT_LIFE)
  end

  local owed = request.owed
  if owed then level = min(burst, level - owed) end
  local waitedFor = 0
  for i = 1, request.wait and #request.wait or 0 do waitedFor = waitedFor + request.wait[i].n end
  if waitedFor > 0 and waitedFor > level + EPSILON then return end -- they need turns
  local spent, refused, again = 0, false, false
  if request.take then
    spent, refused = fitting(level - waitedFor, request.take)
    again, extras = refused and extras == afterRefusal, refused and afterRefusal or usual
  end
  level = level - waitedFor - spent

  receipts = receipts .. newestReceipt(request.node, request.seq, waitedFor + spent, owed and owed < 0)
  local life = level < burst and (burst - level) / rate * SECOND or 0
  if rate == 0 and request.periodEnd then life = min(life, request.periodEnd - clock) end
  if text or owed then life = max(life, leastLife(receipts)) end
  local levelText = digits(level)
  writeString(key, digits(VERSION) .. ',' .. levelText .. ',' .. clockText .. ',' .. request.limitText
    .. ',{' .. extras .. '},"' .. receipts .. '"' .. request.ttlText, life)
  return digits(spent) .. ' ' .. levelText .. ' ' .. clockText .. (again and ' again' or '')
end

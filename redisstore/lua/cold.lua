-- The cold path: a shortcut for the commonest sync, in which a node takes, charges
-- or refunds tokens, or waits for some that are there, on a key that has no lease,
-- override or other special state.
-- It stores and answers exactly what the general path would.

local COLD_BUCKET = '^' .. VERSION .. ',([^,]+),(%d+),([^{]*),{([^}]*)},"([^"]*)"(.*)$'
-- A cold key may have `refused` (see noteRefusal), and one of `resetAt` and `standing`.
local REFUSED, STANDING = '"refused":1', '"standing":'
local clockText = digits(clock)

local function withRefused(extras) return extras == '' and REFUSED or REFUSED .. ',' .. extras end

-- Works out what the keys of one request have in common.
local function prepare(request)
  request.limitText, request.ttlText = spellLimit(request.rate, request.burst), spellTTL(request.ttl)
  request.usualStanding = request.standing and standingCap(request.rate, request.burst) > 0 and NEVER_RECALLED or 0
  request.usualExtras = request.periodEnd and '"resetAt":' .. digits(request.periodEnd)
    or request.usualStanding > 0 and STANDING .. digits(NEVER_RECALLED) or ''
end

-- Returns the reply, or nothing if the key needs the general path. The text is
-- false for a key that does not exist, which means a full bucket.
local function coldSync(key, text, request)
  local rate, burst = request.rate, request.burst
  if not request.limitText then prepare(request) end

  local level, receipts, standing, extras, refusedLast = burst, '', request.usualStanding, request.usualExtras, false
  if text then
    local levelText, atText, limitText, storedExtras, stored, ttlText = string.match(text, COLD_BUCKET)
    if limitText ~= request.limitText or ttlText ~= request.ttlText then return end
    local recalledUntil = standing > 0 and string.match(storedExtras, STANDING .. '(%d%d+)$')
    if recalledUntil then standing, extras = tonumber(recalledUntil), STANDING .. recalledUntil end
    refusedLast = storedExtras ~= extras
    local was, at = tonumber(levelText), tonumber(atText)
    if not was or at > clock or refusedLast and storedExtras ~= withRefused(extras) then return end
    if recalledUntil and clock >= standing - closingTime(rate, burst) then return end
    local others, own = takeReceipt(withTime(stored, atText), request.node)
    if own and request.seq <= own.seq then return REPEAT end
    local free = standing == NEVER_RECALLED and rate * (1 - STANDING_RATE) or rate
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

  -- The general path issues and extends recalls.
  local toppedUp
  if standing > 0 then
    if request.periodEnd then return end
    local spare = level - heavyBelow(rate, burst, request.ttl)
    if standing == NEVER_RECALLED then
      if spare < 0 or refused or request.insist and spare < request.topUp then return end
      toppedUp = min(request.topUp or 0, spare)
      level = level - toppedUp
    elseif spare < 0 and endsTooSoon(standing, clock + ceil((burst - level) / rate * SECOND), rate, burst, request.ttl) then
      return
    end
  end

  receipts = receipts .. newestReceipt(request.node, request.seq, waitedFor + spent + (toppedUp or 0), owed and owed < 0)
  local life = level < burst and (burst - level) / rate * SECOND or 0
  if rate == 0 and request.periodEnd then life = min(life, request.periodEnd - clock) end
  if standing > 0 then life = standingLife(standing, clock, life) end
  if text or owed then life = max(life, leastLife(receipts)) end
  local levelText = digits(level)
  writeString(key, digits(VERSION) .. ',' .. levelText .. ',' .. clockText .. ',' .. request.limitText
    .. ',{' .. (refused and withRefused(extras) or extras) .. '},"' .. receipts .. '"' .. request.ttlText, life)
  local last = toppedUp and ' +' .. digits(toppedUp) or request.take and refused and refusedLast and ' again' or ''
  return digits(spent) .. ' ' .. levelText .. ' ' .. clockText .. last
end

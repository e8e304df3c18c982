-- The cold path's part in the standing lease. It serves a key that has never been recalled and
-- stays light, and one whose recall has long to run. recall.lua does the rest.

local STANDING = '"standing":'

-- Returns a key's `standing`, its spelling among the extras, and the rate at which the bucket
-- refills. It returns nothing if the key needs the general path.
local function read(request, storedExtras)
  local rate, burst = request.rate, request.burst
  if request.periodEnd then return end
  local recalledUntil = string.match(storedExtras, STANDING .. '(%d%d+)$')
  if not recalledUntil then return NEVER_RECALLED, STANDING .. digits(NEVER_RECALLED), rate * (1 - STANDING_RATE) end
  if clock < recalledUntil - closingTime(rate, burst) then return tonumber(recalledUntil), STANDING .. recalledUntil, rate end
end

-- Returns whether a sync that leaves a level can do without a new recall. If the fleet
-- holds the standing lease, it also returns the top-up.
local function needsNoRecall(request, standing, level, refused)
  local rate, burst = request.rate, request.burst
  local spare = level - heavyBelow(rate, burst, request.ttl)
  if standing > NEVER_RECALLED then
    return spare >= 0 or not endsTooSoon(standing, clock + ceil((burst - level) / rate * SECOND), rate, burst, request.ttl)
  end
  local wanted = request.topUp or 0
  return not refused and spare >= (request.insist and wanted or 0), min(wanted, spare)
end

return { cap = standingCap, life = standingLife, read = read, needsNoRecall = needsNoRecall }

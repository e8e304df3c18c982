-- Which period of a calendar it is. Redis knows no time zones, so a request lists some
-- resets in a row, in seconds, and Redis's clock picks the two that it lies between.

-- The reply to a request whose resets are all too early or too late, before the time.
-- The script has changed nothing, and the sender asks again with the right ones.
local WRONG_PERIOD = '?'

-- Sets the request's periodStart and periodEnd, or returns false if it cannot.
local function findPeriod(request)
  local resets = request.resets
  for i = 2, #resets do
    if resets[i - 1] * SECOND <= clock and clock < resets[i] * SECOND then
      request.periodStart, request.periodEnd = resets[i - 1] * SECOND, resets[i] * SECOND
      -- A charge or a refund counts in the period in which it was made, or not at all.
      if request.owedUntil and request.owedUntil <= clock then request.owed = nil end
      return true
    end
  end
  return false
end

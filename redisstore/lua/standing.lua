-- The standing lease, as a bucket sees it. These are plain functions of numbers, so
-- that the cold path and the general path can share them.
--
-- The fleet holds a slice of every bucket without asking for it. The bucket's level
-- counts that slice as full. So while the fleet holds it, the bucket keeps the slice's cap
-- back from callers, and refills at only the rest of the rate.
--
-- A bucket's `standing` is the time from which the fleet holds the slice, and is 0 if the
-- nodes do not have the option. A completed recall moves that time into the future. The cap
-- is kept back again a little before then, for as long as the whole rate takes to yield it.
-- So the tokens are there when the nodes go back to their shares.
--
-- No node uses its share of a key that is overridden, but the shares refill what they lacked
-- before. Once a recall has booked that, `sharesIdle` is 1, and the bucket has the whole rate
-- until the override ends.

-- These are StandingRate, StandingBurst and LongestRefill of package protocol.
local STANDING_RATE, STANDING_BURST, LONGEST_REFILL = 0.75, 0.5, 60 * SECOND
local NEVER_RECALLED = 1 -- a `standing` that has always passed

-- A key is heavy once the bucket lacks more than this part of the burst and this many TTLs
-- of refill. What it lacks refills slowly, so a larger part would refuse calls early.
local LIGHT_BURST, LIGHT_TTLS = 1 / 8, 1 / 8
-- A recall lasts this long after the bucket would be full, or this many TTLs if that is
-- longer. A heavy key's is extended when half of that is left.
local LINGER, LINGER_TTLS = 10 * SECOND, 4

-- Returns the cap of a limit's standing lease, or 0 if it has none, as Limit.Standing does.
local function standingCap(rate, burst)
  local cap = min(STANDING_BURST * burst, STANDING_RATE * rate * LONGEST_REFILL / SECOND)
  return cap >= 1 and LIGHT_BURST * burst >= 1 and cap or 0
end

-- Returns how long before `standing` the cap is kept back again.
local function closingTime(rate, burst) return ceil(standingCap(rate, burst) / rate * SECOND) end

-- Returns the level under which a key is heavy. Half of the bucket's own part is always
-- left, for the calls that come while the recall is under way.
local function heavyBelow(rate, burst, ttl)
  return burst - min(LIGHT_BURST * burst + LIGHT_TTLS * rate * ttl / SECOND, (burst - standingCap(rate, burst)) / 2)
end

local function lingerTime(ttl) return max(LINGER, LINGER_TTLS * ttl) end

-- Says that a recall with this end is too short for a heavy key that will be full at a time.
local function endsTooSoon(ends, fullAt, rate, burst, ttl)
  return ends - closingTime(rate, burst) < fullAt + lingerTime(ttl) / 2
end

-- Returns how long a bucket takes to say no more than a missing key would, if the whole rate
-- would refill it in a given time.
local function standingLife(standing, now, refilling)
  local recalledFor = max(0, standing - now)
  return recalledFor + max(0, refilling - recalledFor) / (1 - STANDING_RATE)
end

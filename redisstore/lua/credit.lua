-- Tokens that an operator has granted. A bucket never holds more than its burst, so they wait
-- beside it as `credit`, and are used only when it runs short. They thus displace no refill
-- and no refund, and can be granted before any node has named the limit.

local function addCredit(bucket, tokens)
  bucket.credit, bucket.refused = min(LARGEST_BURST, bucket.credit + tokens), 0
end

-- Takes from the credit what the level lacks of some tokens, and returns that.
local function takeCredit(bucket, tokens)
  local taken = min(bucket.credit, max(0, tokens - inForce(bucket).level))
  bucket.credit = bucket.credit - taken
  -- If they go unused, the bucket may have no room for them, and `restore` makes them credit again.
  if taken > 0 then bucket.creditUntil = bucket.at + RECEIPT_LIFE end
  return taken
end

-- A key is not short while a standing lease holds a part of its bucket, which a recall can fetch.
local function mayUseCredit(bucket)
  return bucket.credit > 0 and inForce(bucket).burst > 0 and reserved(bucket) == 0
end

-- Returns the credit that a sync's calls may spend. A call for more than the burst must not be admitted by it.
local function creditFor(bucket, sizes)
  if not mayUseCredit(bucket) then return 0 end
  for i = 1, #sizes do
    if sizes[i] > inForce(bucket).burst then return 0 end
  end
  return bucket.credit
end

-- Waiters and leases are served from the level, so this moves credit there when they need it.
local function drawCredit(bucket, request)
  if not mayUseCredit(bucket) then return end
  local needed, _, room = 0, unleased(bucket)
  for _, waiter in ipairs(request.wait or {}) do needed = needed + waiter.n end
  -- Leases shrink with the level. A quota has no refill to displace, so it need not wait until they have.
  local low = inForce(bucket).rate == 0 and room / 4 or request.leastCap
  if request.demand and inForce(bucket).level < low then needed = max(needed, floor(room / 2)) end
  spend(bucket, -takeCredit(bucket, min(needed, room)))
end

-- The standing lease in a sync: topping up a node's share, and issuing and completing
-- recalls. standing.lua says how a bucket counts it, and roster.lua how nodes hear of a recall.
--
-- A bucket's `recall` is the end of the recall that it has issued, and is also that
-- recall's ID. It is 0 once the completion has come.

-- A key whose leases serve this part of its rate stays recalled. Shares would miss too often.
local LEASED_HEAVY = 0.6

-- Takes in whether the node has the option, and returns whether the last node differed.
-- `had` says that the bucket's limit had a standing lease before this sync named one.
local function adoptStanding(bucket, request, had)
  local own, wasOn = ownLedger(bucket), bucket.standing > 0
  if request.standing and standingCap(own.rate, own.burst) > 0 then
    bucket.standing = max(bucket.standing, NEVER_RECALLED)
  else
    bucket.standing, bucket.recall = 0, 0
  end
  return had and wasOn ~= (request.standing or false)
end

-- Takes the standing lease back, less what the shares lacked. That is booked only if the
-- fleet may have held it: the completion of an extension moves no token.
local function completeRecall(bucket, request)
  if bucket.recall == 0 or request.completed ~= bucket.recall then return end
  local own = ownLedger(bucket)
  if bucket.recall - closingTime(own.rate, own.burst) > bucket.at then
    if reserved(bucket) > 0 then bookShares(bucket, max(0, (request.used or 0) - bucket.refunded)) end
    bucket.standing = bucket.recall
    if bucket.overrideUntil > 0 then bucket.sharesIdle = 1 end
  end
  bucket.recall = 0
end

-- During a recall, a refund of tokens that shares admitted can come before the completion that
-- books them. This keeps the part of it that the bucket has no room for until then.
local function noteRefund(bucket, tokens)
  if bucket.recall == 0 or reserved(bucket) == 0 then return end
  bucket.refunded = bucket.refunded + max(0, tokens - ownLedger(bucket).used)
end

-- Moves tokens to the node's share, and returns how many. A key that is being recalled gets
-- none, since the node may be telling the roster that its share lacks them.
local function topUp(bucket, request)
  if not request.topUp or reserved(bucket) == 0 or bucket.recall > 0 or bucket.overrideUntil > 0 then return 0 end
  local own = ownLedger(bucket)
  local least = request.insist and reserved(bucket) or heavyBelow(own.rate, own.burst, request.ttl)
  local tokens = max(0, min(request.topUp, own.level - least))
  spend(bucket, tokens)
  return tokens
end

local function isHeavy(bucket, request)
  local own = ownLedger(bucket)
  return bucket.overrideUntil > 0 or bucket.pausedUntil > bucket.at or bucket.demand >= LEASED_HEAVY * own.rate
    or own.level + bucket.caps + EPSILON < heavyBelow(own.rate, own.burst, request.ttl)
end

-- Returns when the nodes' own limit will be full again. A generous override runs that into a
-- debt that grows with each call, and that is forgiven when the override ends. This then also
-- returns a margin, without which the recall would need extending all the while.
local function fullAgainAt(bucket)
  local own = ownLedger(bucket)
  local missing = max(0, own.burst - own.level)
  local function refilledAt(from, tokens) return from + ceil(tokens / own.rate * SECOND) end
  if bucket.overrideUntil == 0 or missing <= own.burst then return refilledAt(bucket.at, missing), 0 end
  local afterOverride = refilledAt(bucket.overrideUntil, max(own.burst, missing - bucket.overrideSpent))
  local fullAt = min(refilledAt(bucket.at, missing), afterOverride)
  return fullAt, min(refilledAt(bucket.at, 2 * missing), afterOverride) - fullAt
end

-- Issues a recall for a heavy key, or extends the one in force. `unserved` says that a
-- caller of this sync went without. One that is under way stays as it is, because a new ID
-- would make the callers who wait for it start again.
local function issueRecall(bucket, request, unserved)
  if bucket.standing == 0 or bucket.standing == FOREVER then return end
  local own, now, ttl = ownLedger(bucket), bucket.at, request.ttl
  if not endsTooSoon(bucket.recall, now, own.rate, own.burst, ttl) then return end
  local fullAt, margin = fullAgainAt(bucket)
  if (unserved or isHeavy(bucket, request)) and endsTooSoon(bucket.standing, fullAt, own.rate, own.burst, ttl) then
    bucket.refunded = 0
    bucket.recall = min(FOREVER, fullAt + margin + lingerTime(ttl) + closingTime(own.rate, own.burst))
  end
end

-- Calendar quotas. At a reset each of a bucket's quotas is filled, whether it is the
-- nodes' own limit or an override. A limit with a rate goes on as it was.
--
-- Nothing crosses a reset: every lease ends before it, and tokens that were booked before
-- it cannot come back afterwards. `resetAt` is on Redis's own clock, without the skew. An
-- operator knows no calendar, so after a reset it is 0 until a node names the next.

-- Returns the time from the present to the next reset.
local function untilReset(bucket)
  return bucket.resetAt > 0 and bucket.resetAt - clock or FOREVER
end

-- Returns the time of a reset that the bucket has yet to go through, if any. A bucket
-- with no resetAt has one if it was last written in an earlier period.
local function dueReset(bucket, request)
  if bucket.resetAt > 0 then return bucket.resetAt <= clock and bucket.resetAt + bucket.skew end
  local start = request.periodStart and request.periodStart + bucket.skew
  return start and bucket.at < start and start
end

-- Takes the bucket through a reset. Its lapsed leases must have been written off.
local function startPeriod(bucket, at)
  refill(bucket, max(bucket.at, at))
  fillQuotas(bucket)
  bucket.resetAt, bucket.refused, bucket.credit = 0, 0, 0
  if ownLedger(bucket).rate == 0 then bucket.pruneAt = 0 end -- no lapsed lease has tokens to come back for
end

-- Takes in the next reset that a sync names. After Redis's clock has stepped back that may
-- be one that the bucket has been through already.
local function adoptPeriod(bucket, request)
  if not request.periodEnd then return end
  bucket.resetAt = max(request.periodEnd, bucket.skew > 0 and bucket.resetAt or 0)
end

-- Says that tokens which were booked at a time belong to a quota that has been filled since.
local function beforeReset(bucket, request, bookedAt)
  return request.periodStart and bookedAt and bookedAt < request.periodStart + bucket.skew
    and (ownLedger(bucket).rate == 0 or inForce(bucket).rate == 0)
end

-- Ends a lease in the last microsecond before the reset at the latest, and has waiters ask again at it.
local function stopAtReset(bucket, reply)
  reply.life = min(reply.life, untilReset(bucket) - 1)
  if reply.retry then reply.retry = min(reply.retry, untilReset(bucket)) end
end

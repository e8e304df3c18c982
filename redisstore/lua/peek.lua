-- A peek describes the bucket as a sync would find it, as if every lease had gone back,
-- and writes nothing.

local function peek(stored, request)
  local bucket, idle, leases = load(stored, request, true)
  adoptLimit(bucket, request)
  adoptWarmUp(bucket, request, idle)
  for _, lease in ipairs(leases or {}) do
    -- Each pool counts as its last sync left it. The asking node knows its own better,
    -- unless another of its syncs has come in between.
    local own = lease.node == request.node and lease.seq == request.seq
    moveToLevel(bucket, own and (request.keptTokens or 0) or min(lease.cap, lease.tokens))
  end
  clearLeaseSums(bucket)
  return describe(bucket, { stamp = 0 }, { turns = {} })
end

-- Receipts make a sync count once, however often it is sent.
--
-- A bucket remembers the last sync of each node that has no lease on it (a lease
-- holds the same facts itself): its number, the tokens that it handed out, and
-- when. With that, a repeat is ignored, and tokens whose reply never arrived are
-- taken back at the node's next sync.
--
-- The receipts are one string, oldest first, of "node:seq:tokens:time;" for each.
-- They are searched and spliced as text, so a sync does not parse the others.

-- A node that stays away for longer than this loses the tokens of its last sync, as
-- if it had crashed. A longer time would keep more receipts on each key.
local RECEIPT_LIFE = 600 * SECOND
-- Room for over a thousand nodes. Past it, the oldest receipts go.
local MAX_RECEIPT_BYTES = 48000

-- The newest receipt is stored without its time, which is the bucket's own. That
-- keeps a key that one node has used within a small allocation.
local function newestReceipt(node, seq, tokens, refund)
  return node .. ':' .. digits(seq) .. (refund and ':+' or ':') .. digits(floor(tokens))
end

-- A refund must never count twice, so its receipt is marked with a plus, and a key
-- that has such a receipt outlives it even if the bucket is full.
local function leastLife(receipts)
  return string.find(receipts, '+', 1, true) and RECEIPT_LIFE or 0
end

local function withTime(receipts, timeText)
  if receipts == '' or string.sub(receipts, -1) == ';' then return receipts end
  return receipts .. ':' .. timeText .. ';'
end

-- Returns the receipts without the node's, and the node's if it has one.
local function takeReceipt(receipts, node)
  local first = string.find(receipts, node .. ':', 1, true)
  if not first then return receipts end
  local _, last, seq, tokens, at = string.find(receipts, '^(%d+):%+?(%d+):(%d+);', first + #node + 1)
  local others = string.sub(receipts, 1, first - 1) .. string.sub(receipts, last + 1)
  return others, { seq = tonumber(seq), spent = tonumber(tokens), syncedAt = tonumber(at) }
end

-- Drops the receipts from before a time, and those that there is no room for.
local function pruneReceipts(receipts, before)
  local position = 1
  while position <= #receipts do
    local _, last, at = string.find(receipts, '^[^;]*:(%d+);', position)
    if tonumber(at) >= before and #receipts - position < MAX_RECEIPT_BYTES then break end
    position = last + 1
  end
  return position == 1 and receipts or string.sub(receipts, position)
end

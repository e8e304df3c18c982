-- The recalls on a roster, and the numbered news by which members hear of them.
--
-- A key has one record. It says until when a bucket has recalled the key, until when an
-- operator holds it, and how many tokens the shares of it lack. Each change makes a piece
-- of news, which counts the members that have yet to acknowledge it.

-- The records take at most this much, which is about 20,000 with keys of 30 bytes. Past it
-- every key counts as recalled, and a record stays only while its tokens are counted. Those
-- may take half as much again. A record counts as its key and RECORD_BYTES.
local MAX_RECALL_BYTES, RECORD_BYTES, COUNTING_TIME = 2 ^ 21, 64, 5 * SECOND
-- Records that have ended are looked for this often, since that means reading them all.
local SWEEP_EVERY, SWEEP_WHEN_FULL = 60 * SECOND, 5 * SECOND
local MAX_NEWS_IN_REPLY = 512

local function stoppedUntil(recall) return max(recall.ends, recall.heldUntil) end

-- Returns the most that the shares which were counted can still lack. Each refills evenly
-- and is full by `fullAt`, so their sum stays under the straight line to that time.
local function usedNow(recall)
  if clock >= recall.fullAt then return 0 end
  return recall.used * min(1, (recall.fullAt - clock) / (recall.fullAt - recall.usedAt))
end

local function addUsed(recall, tokens, fullAt)
  if tokens <= 0 then return end
  recall.used, recall.usedAt, recall.fullAt = usedNow(recall) + tokens, clock, max(recall.fullAt, fullAt)
end

-- Counts the worst case for a member that is gone. One that left has said when all its
-- shares are full. One that lapsed may have emptied any of them at its expiry.
local function addDeparted(recall, member)
  local refill = ceil(recall.cap / recall.rate * SECOND)
  local fullAt = member.fullAt > 0 and member.fullAt or member.expiry + refill
  addUsed(recall, member.share * recall.rate * min(refill, fullAt - clock) / SECOND, fullAt)
end

-- Takes a member's acknowledgement of the news up to a number. `count` adds the member's
-- tokens to the record of each piece that asked for them.
local function acknowledge(roster, member, upTo, count)
  for number = member.heard + 1, upTo do
    local news = readNews(roster, number)
    if news.kind == 'count' or news.kind == 'urgent' then
      local recall = readRecall(roster, news.key)
      if count(recall, number) then writeRecall(roster, news.key, recall) end
    end
    news.waiting = news.waiting - 1
    writeNews(roster, number, news)
  end
  member.heard = max(member.heard, upTo)
end

local function publish(roster, key, kind)
  roster.last = roster.last + 1
  if roster.members > 0 then writeNews(roster, roster.last, { waiting = roster.members, kind = kind, at = clock, key = key }) end
  return roster.last
end

local function spellNews(key, recall, news)
  local left = recall and max(0, stoppedUntil(recall) - clock) or 0
  local details = news and format(',"kind":"%s","age":%s', news.kind, digits(max(0, clock - news.at))) or ''
  return format('{"key":"%s","for":%s%s}', key, digits(left), details)
end

-- Returns the news that follows what a member has heard, and the number of the last.
local function newsAfter(roster, heard)
  local texts, last = {}, min(roster.last, heard + MAX_NEWS_IN_REPLY)
  for number = heard + 1, last do
    local news = readNews(roster, number)
    texts[#texts + 1] = spellNews(news.key, readRecall(roster, news.key), news)
  end
  return texts, last
end

-- Deletes the records that have nothing left to say, and returns the others as news.
local function sweep(roster)
  local fields, texts, inNews = command('HGETALL', roster.key), {}, {}
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 1) == 'n' then inNews[string.match(fields[i + 1], '%S*$')] = true end
  end
  roster.bytes, roster.sweptAt = 0, clock
  for i = 1, #fields, 2 do
    if string.sub(fields[i], 1, 1) == 'k' then
      local key, recall = string.sub(fields[i], 2), parseRecord(RECALL, fields[i + 1])
      if inNews[key] or max(stoppedUntil(recall), recall.fullAt) > clock then
        roster.bytes, texts[#texts + 1] = roster.bytes + #key + RECORD_BYTES, spellNews(key, recall)
      else
        command('HDEL', roster.key, fields[i])
      end
    end
  end
  return texts
end

local function sweepIfDue(roster)
  local every = roster.bytes >= MAX_RECALL_BYTES and SWEEP_WHEN_FULL or SWEEP_EVERY
  if roster.bytes > 0 and clock >= roster.sweptAt + every then sweep(roster) end
end

local function newRecall(roster, key)
  roster.bytes = roster.bytes + #key + RECORD_BYTES
  return parseRecord(RECALL)
end

-- Records a bucket's recall if it is new. Once every member has acknowledged it, this
-- returns the tokens that the shares lack. `departed` returns the members that are gone.
local function watch(roster, request, departed)
  local key, recall = request.key, readRecall(roster, request.key)
  if not recall or recall.id < request.id then
    if not recall and roster.bytes >= 1.5 * MAX_RECALL_BYTES then return nil end
    local ends = min(FOREVER, clock + request.period)
    if roster.bytes >= MAX_RECALL_BYTES and not (recall and recall.ends > clock + COUNTING_TIME) then
      roster.allUntil, ends = max(roster.allUntil, ends), clock + COUNTING_TIME
    end
    recall = recall or newRecall(roster, key)
    recall.ends, recall.id, recall.cap, recall.rate = max(recall.ends, ends), request.id, request.cap, request.rate
    for _, member in ipairs(departed()) do addDeparted(recall, member) end
    recall.news = publish(roster, key, request.urgent and 'urgent' or 'count')
    writeRecall(roster, key, recall)
  end
  return not readNews(roster, recall.news) and usedNow(recall) or nil
end

-- Records what an operator or a survey has found in a bucket: how long it is held by an
-- override or a pause, and how long it is recalled. Two operators' notes can overtake each
-- other, so each has the bucket's time, and the later stands. A survey's has the time 0.
local function note(roster, request)
  local key, recall = request.key, readRecall(roster, request.key)
  local heldUntil, ends = min(FOREVER, clock + (request.held or 0)), min(FOREVER, clock + (request.period or 0))
  if not recall and max(heldUntil, ends) == clock then return end
  if not recall and roster.bytes >= MAX_RECALL_BYTES then
    roster.allUntil = max(roster.allUntil, heldUntil, ends)
    return
  end
  recall = recall or newRecall(roster, key)
  local at = request.at or 0
  -- Of two notes with one time, the longer is the safe one.
  if at > recall.heldAt or at == recall.heldAt and heldUntil > recall.heldUntil then recall.heldUntil, recall.heldAt = heldUntil, at end
  recall.ends = max(recall.ends, ends)
  writeRecall(roster, key, recall)
  publish(roster, key, 'hold')
end

-- A reset fills every slice of a bucket, so the members fill their shares of it too.
local function resetShares(roster, key)
  local recall = readRecall(roster, key)
  if recall then
    recall.used = 0
    writeRecall(roster, key, recall)
  end
  publish(roster, key, 'reset')
end

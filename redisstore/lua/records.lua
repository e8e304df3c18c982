-- Reading and writing a limiter's roster, in the format of docs/storage.md.
--
-- The roster is one hash. Each field is a list of numbers, and is read and written by
-- itself, so that a heartbeat touches only the few that concern it.

local HEAD = {
  'id', 'last', 'members', 'departed', 'claimed', 'places', 'placesAt', 'scanAt', 'sweptAt', 'bytes', 'allUntil', 'surveyor', 'surveyed',
}
local MEMBER = { 'seq', 'share', 'heard', 'told', 'expiry', 'goneUntil', 'fullAt' }
local RECALL = { 'ends', 'id', 'news', 'cap', 'rate', 'used', 'usedAt', 'fullAt', 'heldUntil', 'heldAt' }

local function parseRecord(names, text)
  local record, numbers = {}, text and cjson.decode(text) or {}
  for i = 1, #names do record[names[i]] = numbers[i] or 0 end
  return record
end

-- Returns the record in a field, or nothing.
local function readRecord(roster, names, field)
  local text = command('HGET', roster.key, field)
  return text and parseRecord(names, text) or nil
end

local function writeRecord(roster, names, field, record)
  local texts = {}
  for i = 1, #names do texts[i] = digits(record[names[i]]) end
  command('HSET', roster.key, field, '[' .. table.concat(texts, ',') .. ']')
end

local function readMember(roster, node) return readRecord(roster, MEMBER, 'm' .. node) end
local function writeMember(roster, node, member) writeRecord(roster, MEMBER, 'm' .. node, member) end
local function readRecall(roster, key) return readRecord(roster, RECALL, 'k' .. key) end
local function writeRecall(roster, key, recall) writeRecord(roster, RECALL, 'k' .. key, recall) end

-- Returns the IDs of all the nodes that have a record, live or departed.
local function readNodes(roster) return cjson.decode(command('HGET', roster.key, 'nodes') or '[]') end

local function writeNodes(roster, nodes)
  command('HSET', roster.key, 'nodes', #nodes == 0 and '[]' or '["' .. table.concat(nodes, '","') .. '"]')
end

-- A piece of news is how many members have yet to acknowledge it, its kind, its time and its key.
local function readNews(roster, number)
  local text = command('HGET', roster.key, 'n' .. digits(number))
  if not text then return nil end
  local waiting, kind, at, key = string.match(text, '^(%d+) (%a+) (%d+) (.*)$')
  return { waiting = tonumber(waiting), kind = kind, at = tonumber(at), key = key }
end

-- News that every member has acknowledged is deleted. A node that joins reads the recalls instead.
local function writeNews(roster, number, news)
  if news.waiting == 0 then return command('HDEL', roster.key, 'n' .. digits(number)) end
  command('HSET', roster.key, 'n' .. digits(number), table.concat({ digits(news.waiting), news.kind, digits(news.at), news.key }, ' '))
end

-- Returns the roster's head, with its key, or nothing if there is no roster.
local function readRoster(key, kind)
  if kind == 'none' then return nil end
  local roster = kind == 'hash' and readRecord({ key = key }, HEAD, 'head')
  if not roster then error('the key holds foreign data of type ' .. kind .. ', not a roster', 0) end
  roster.key = key
  return roster
end

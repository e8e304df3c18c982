-- A limiter's roster: the nodes that hold shares of its standing lease.
--
-- The shares add up to at most 1. A node lowers its share before it says so, and raises it
-- only after the reply. A member that lapses or leaves keeps its share on the roster until
-- that would have refilled for every key.
--
-- The buckets are the record of what is recalled or overridden, and the roster only passes
-- that on. So a new roster gives out no share until a member has surveyed the buckets, and
-- where there is no roster a recall is complete at once.

-- A node that has used a large share cannot hand it on for up to a minute. So a new roster
-- first waits for the fleet to join, and then lets a share double each second until one
-- node alone may have all.
local OPENS_AFTER, WHOLE_AFTER = SECOND / 2, 4 * SECOND
-- For the same reason, the place of a member that is gone is kept this long for its successor.
local PLACE_KEPT = 60 * SECOND
-- A roster outlives its last member by this much, which spares a fleet that restarts a survey.
local ROSTER_LIFE = 600 * SECOND

local function isLive(member) return member.goneUntil == 0 end

-- Marks a live member as gone. It will not acknowledge the news that is left, so its worst case is counted there.
local function depart(roster, member)
  roster.members, roster.departed = roster.members - 1, roster.departed + 1
  member.expiry = min(member.expiry, clock)
  member.goneUntil = member.fullAt > 0 and member.fullAt or member.expiry + LONGEST_REFILL
  acknowledge(roster, member, roster.last, function(recall)
    addDeparted(recall, member)
    return true
  end)
end

-- Reads every member, which is due about once a TTL: it lapses those that have expired,
-- and frees the shares of those that have been gone for long enough.
local function scanMembers(roster)
  local nodes, kept, lastEnd = readNodes(roster), {}, 0
  roster.scanAt, roster.claimed = FOREVER, 0
  for _, node in ipairs(nodes) do
    local member = readMember(roster, node)
    if isLive(member) and member.expiry <= clock then
      depart(roster, member)
      writeMember(roster, node, member)
    end
    local ends = isLive(member) and member.expiry or member.goneUntil
    if ends > clock then
      kept[#kept + 1], roster.claimed = node, roster.claimed + member.share
      roster.scanAt, lastEnd = min(roster.scanAt, ends), max(lastEnd, ends)
    else
      roster.departed = roster.departed - 1
      command('HDEL', roster.key, 'm' .. node)
    end
  end
  if #kept < #nodes then writeNodes(roster, kept) end
  if roster.members > 0 then command('PEXPIRE', roster.key, spellLife(lastEnd - clock + ROSTER_LIFE)) end
end

local function departedMembers(roster)
  local members = {}
  for _, node in ipairs(roster.departed > 0 and readNodes(roster) or {}) do
    local member = readMember(roster, node)
    if not isLive(member) and member.share > 0 then members[#members + 1] = member end
  end
  return members
end

-- Says that the node is live, and has missed no news. After a failover it may have heard some that the roster has lost.
local function inStep(roster, member, request)
  local heard = request.heard or 0
  return member and isLive(member) and request.roster == roster.id and heard >= member.heard and heard <= member.told
end

local function takeAcks(roster, member, request)
  local acks = {}
  for _, ack in ipairs(request.acks or {}) do acks[digits(ack.news)] = ack end
  acknowledge(roster, member, request.heard or 0, function(recall, number)
    local ack = acks[digits(number)]
    if ack then addUsed(recall, ack.used, clock + ack.fullIn) end
    return ack
  end)
end

-- Makes the node a live member that has heard all the news, and returns its record. One that
-- was gone gets its share back, because it still knows what it has used of it. A node is
-- turned away if the shares would become too small for it, or if none may be used.
local function join(roster, member, request)
  if member and isLive(member) then depart(roster, member) end
  if member then
    roster.departed = roster.departed - 1
  elseif (roster.members + 1) * request.least > 1 + EPSILON or roster.allUntil > clock then
    return nil
  else
    local nodes = readNodes(roster)
    nodes[#nodes + 1], member = request.node, parseRecord(MEMBER)
    writeNodes(roster, nodes)
  end
  roster.members, member.heard, member.goneUntil, member.fullAt = roster.members + 1, roster.last, 0, 0
  command('PEXPIRE', roster.key, spellLife(request.ttl + ROSTER_LIFE))
  return member
end

local function leave(roster, member, request)
  member.fullAt = clock + (request.fullIn or 0)
  if isLive(member) then depart(roster, member) end
  member.goneUntil, roster.scanAt = member.fullAt, min(roster.scanAt, member.fullAt)
end

-- Cuts the member's share to what it keeps, raises it toward the fair one, and returns that.
local function resizeShare(roster, member, request)
  local others, age = roster.claimed - member.share, clock - roster.id
  if roster.members >= roster.places or clock >= roster.placesAt + PLACE_KEPT then roster.places, roster.placesAt = roster.members, clock end
  local fair = 0
  if roster.surveyed == 1 and age >= OPENS_AFTER then fair = min(1 / roster.places, 2 ^ (min(0, age - WHOLE_AFTER) / SECOND)) end
  local kept, raised = min(member.share, request.keep or 0), min(fair, 1 - others)
  member.share = raised + EPSILON >= request.least and max(kept, raised) or kept
  roster.claimed = others + member.share
  return fair
end

-- Returns whether the node should start the survey. Another takes over if the surveyor is gone.
local function assignSurvey(roster, request)
  local node = tonumber(request.node, 16)
  if request.surveyed and request.roster == roster.id then roster.surveyed = 1 end
  if roster.surveyed == 1 then return false end
  local surveyor = roster.surveyor > 0 and readMember(roster, format('%x', roster.surveyor))
  if not (surveyor and isLive(surveyor)) then roster.surveyor = node end
  return roster.surveyor == node
end

-- Renews a member, and returns the part of the reply that is for it.
local function renewMember(roster, member, request, joined)
  member.expiry = clock + request.ttl
  roster.scanAt = min(roster.scanAt, member.expiry)
  local survey, fair = assignSurvey(roster, request), resizeShare(roster, member, request)
  local news, last = nil, member.heard
  if joined then news = sweep(roster) else news, last = newsAfter(roster, member.heard) end
  member.told = last
  return format('"roster":%s,"share":%s,"fair":%s,"last":%s,"allFor":%s,"complete":%s,"more":%s,"survey":%s,"news":[%s]',
    digits(roster.id), digits(member.share), digits(fair), digits(last), digits(max(0, roster.allUntil - clock)),
    tostring(joined), tostring(last < roster.last), tostring(survey), table.concat(news, ','))
end

-- Returns for each watch the tokens that the shares lack, or -1 if it is not complete.
local function watchAll(roster, watches)
  local results, departed = {}, nil
  local function departedOnce()
    departed = departed or departedMembers(roster)
    return departed
  end
  for i, request in ipairs(watches or {}) do results[i] = roster and digits(watch(roster, request, departedOnce) or -1) or '0' end
  return '"results":[' .. table.concat(results, ',') .. ']'
end

local function heartbeat(roster, request)
  local member = readMember(roster, request.node)
  if member and request.seq <= member.seq then return REPEAT end
  local joining = request.role == 'member'
  if inStep(roster, member, request) then
    takeAcks(roster, member, request)
    joining = false
  end
  if joining then member = join(roster, member, request) end
  if not member then return '{' .. watchAll(roster, request.watches) .. '}' end

  member.seq = request.seq
  if request.role == 'leaver' then leave(roster, member, request) end
  if joining or request.role == 'leaver' then writeMember(roster, request.node, member) end -- a watch reads who is gone
  -- The watches go before the news, so that the node hears of its own in this reply.
  local reply = watchAll(roster, request.watches)
  if request.role == 'member' then reply = reply .. ',' .. renewMember(roster, member, request, joining) end
  writeMember(roster, request.node, member)
  return '{' .. reply .. '}'
end

local function describeShares(roster)
  local texts = {}
  for i, node in ipairs(roster and readNodes(roster) or {}) do
    local member = readMember(roster, node)
    texts[i] = format('{"id":"%s","fraction":%s,"live":%s}', node, digits(member.share), tostring(isLive(member) and member.expiry > clock))
  end
  return '[' .. table.concat(texts, ',') .. ']'
end

local function runRoster(key, kind, request)
  local roster, op = readRoster(key, kind), request.op
  if op == 'shares' then return describeShares(roster) end
  if op == 'probe' then -- it asks only whether the server can write
    command('HSET', key, 'probe', '')
    command('HDEL', key, 'probe')
    return '{}'
  end
  if not roster and (request.role ~= 'member' or request.least > 1 + EPSILON) then return '{' .. watchAll(nil, request.watches) .. '}' end
  if not roster then
    roster = parseRecord(HEAD)
    roster.key, roster.id, roster.scanAt, roster.sweptAt = key, clock, FOREVER, clock
  end

  if clock >= roster.scanAt then scanMembers(roster) end
  sweepIfDue(roster)
  local reply = op == 'heartbeat' and heartbeat(roster, request) or '{}'
  for _, noted in ipairs(request.notes or {}) do
    if noted.reset then resetShares(roster, noted.key) else note(roster, noted) end
  end
  writeRecord(roster, HEAD, 'head', roster)
  return reply
end

-- Keeps the record of a client-filled key: who builds it, which nils are unanswered, and whether its value may be old.
-- docs/format.md describes the fields. While a slot migrates, only the record is given, and the caller does the rest.
local record_key, key, mark_key = KEYS[1], KEYS[2], KEYS[3]
local operation, channel, subject = ARGV[1], ARGV[2], ARGV[3]
-- The other arguments are pairs of a name and a number. One that is left out is 0.
local given = setmetatable({}, { __index = function() return 0 end })
for at = 4, #ARGV, 2 do
  given[ARGV[at]] = tonumber(ARGV[at + 1])
end

-- Times in milliseconds: for which a nil is remembered, for which a doubted value lives, and after which a collection
-- that is no longer written counts as whole.
local MEMORY, SHORT_LIFE, QUIET = 10000, 1000, 25
local MOST_NILS = 32
local FIELDS = {
  'id', 'ends', 'call', 'granted', 'keep', 'round', 'mark', 'settles', 'began', 'began_round', 'handed', 'step',
  'waited', 'stored', 'value_round', 'quiet', 'uncounted', 'doubt', 'tail', 'causes', 'limit', 'guard', 'rereads',
}

local text = string.match(redis.call('GET', record_key) or '', '^%d+ %d[%d ]*$')
local creates = operation == 'read' or operation == 'refresh' or given.record > 0
if not text and not creates then
  return { 'present' }
end
local life = key and redis.call('PTTL', key) or given.life
if not text and operation == 'read' and life ~= -2 then
  return { 'present' }
end

-- The record has a clock of its own, which is read from its TTL. So a time of 0 has always passed.
local record, nils, next_word = {}, {}, string.gmatch(text or '', '%d+')
for _, field in ipairs(FIELDS) do
  record[field] = tonumber(next_word() or 0)
end
for round in next_word do
  table.insert(nils, { round = tonumber(round), time = tonumber(next_word()) })
end
local now = text and record.ends - redis.call('PTTL', record_key) or 1
if not text then
  record.id, record.round = given.call, 1
end

-- When a proxy needs room, only a build that readers are waiting for is spared.
if operation == 'evict' then
  if record.waited == 0 or now - record.began >= given.timeout then
    redis.call('DEL', record_key)
  end
  return { 'present' }
end

local state, granted, took, doubted, wakes = 'present', 0, -1, 0, false

-- Notes nils that may still be answered although they are not in the list.
local function lose_count(until_time)
  record.uncounted = math.max(record.uncounted, until_time)
  record.tail = math.max(record.tail, now < record.doubt and until_time or 0)
end

local function remove_nil(index)
  local removed = table.remove(nils, index)
  if #nils == 0 then
    record.doubt, record.causes = 0, 0
  end
  return removed
end

local function add_doubt(until_time)
  record.doubt, record.causes = math.max(record.doubt, until_time), record.causes + 1
end

local function add_nils(counted, uncounted)
  local room = math.min(counted, MOST_NILS - #nils)
  for _ = 1, room do
    table.insert(nils, { round = record.round, time = now })
  end
  if now < record.settles and room > 0 then
    add_doubt(now + MEMORY)
  end
  if counted + uncounted > room then
    record.uncounted = now + MEMORY
    record.tail = now < record.settles and now + MEMORY or record.tail
  end
end

local function invalidate(settle)
  record.round, record.settles = record.round + 1, math.max(record.settles, now + settle)
  record.tail, record.rereads = math.max(record.tail, record.uncounted), 0
  if #nils > 0 then
    add_doubt(nils[#nils].time + MEMORY)
  end
end

-- Notes a value that answers a nil of this round. `stored` becomes 2 once its write is announced.
-- A value in doubt gets a limit, which no later write of a part lifts.
local function store(round, in_doubt, short_life)
  record.stored, record.value_round, record.began = 1, round, 0
  if in_doubt and record.limit == 0 then
    -- A collection must not expire between its parts, which would leave the later ones for good.
    local ends_with_settle = given.whole > 0 and now < record.settles
    record.limit, doubted = ends_with_settle and record.settles or math.max(record.settles, now + short_life), 1
  end
end

-- The nil that a write answers. Unless the caller knows, it is the oldest that went to the writer's connection or
-- whose builder has not been given up on.
local function answered_nil()
  for index, entry in ipairs(nils) do
    if given.own > 0 and entry.round == given.round or given.sure == 0 and now - entry.time < given.timeout then
      return index
    end
  end
  return given.sure == 0 and nils[1] and 1
end

-- Notes that the value has gone. If its write was never announced, that has answered a nil all the same.
local function lose_value()
  for index, entry in ipairs(nils) do
    if record.stored == 1 and operation ~= 'wrote' and entry.round == record.value_round then
      record.keep = nils[#nils].time + MEMORY
      lose_count(#nils > 1 and record.keep or 0)
      remove_nil(index)
      break
    end
  end
  record.stored, record.limit, record.quiet = 0, 0, 0
end

while nils[1] and nils[1].time + MEMORY <= now do
  lose_count(nils[#nils].time + MEMORY)
  remove_nil(1)
end

-- A delete leaves its mark before it runs, so no look or write that follows the delete can miss it.
local mark = mark_key and tonumber(redis.call('GET', mark_key) or '') or given.mark
if mark > 0 and mark ~= record.mark then
  record.mark = mark
  invalidate((mark_key and redis.call('PTTL', mark_key) or given.mark_life) - given.mark_extra)
elseif operation == 'invalidate' or (operation == 'deleted' and mark == 0) then
  invalidate(given.settle)
end

-- The record in which the caller's nils were counted has gone, as in a flush, and nothing tells what came since.
if given.record > 0 and given.record ~= record.id and record.call ~= given.call then
  for _ = 1, math.min(given.nils, MOST_NILS) do
    table.insert(nils, 1, { round = 0, time = now })
  end
  add_doubt(now + MEMORY)
  record.keep, record.stored, given.round = now + MEMORY, 0, 0
end

if life == -2 and record.stored > 0 then
  lose_value()
end

local operations, counted_before = {}, record.stored == 1 and record.limit > 0

function operations.read()
  if life ~= -2 then
    if record.id == given.unwanted_record and record.value_round < given.unwanted_before then
      record.limit = now
    end
    state = now < record.quiet and 'held' or 'present'
    record.waited = (state == 'held' or record.value_round < record.round) and 1 or record.waited
    return
  end
  local age, overdue = now - record.began, given.overdue > 0 and given.overdue or given.timeout
  local patience = record.began_round < record.round and math.min(overdue, given.timeout / 2) or math.huge
  local leaving, allowed = given.leaving, 0
  if record.began == 0 or age >= patience then
    state, allowed = 'first', 1
    record.began, record.began_round, record.handed, record.step = now, record.round, now, 1
  elseif age >= given.timeout then
    state, granted = 'unfilled', given.readers
    return add_nils(0, granted)
  elseif age >= overdue then
    state, leaving = 'overdue', leaving + given.crowded
    if now >= record.handed + overdue then
      allowed, record.handed, record.step = record.step, now, record.step * 2
    end
  else
    state = 'held'
  end
  granted = math.min(given.readers, math.max(allowed, leaving))
  local uncounted = math.min(given.rereads, granted - math.min(allowed, granted))
  add_nils(granted - uncounted, uncounted)
  record.rereads = record.rereads + (now < record.settles and 0 or uncounted)
  record.waited = granted < given.readers and 1 or record.waited
end

function operations.wrote()
  local continues = now < record.quiet and record.stored > 1
  wakes, record.quiet = true, given.part > 0 and now < record.handed + given.timeout and now + QUIET or 0
  -- A touch, a further part, or a script that stored nothing is the end of nobody's build.
  local further = given.whole == 0 and (life == -2 or (record.stored > 1 and given.nils == 0))
  if given.touch > 0 or further then
    -- It can still be that of a slow builder whose nil another write has taken.
    if given.touch == 0 and life ~= -2 and not continues and now < math.max(record.doubt, record.tail) then
      store(record.value_round, true, SHORT_LIFE)
      record.stored = 2
    end
    return
  end
  if given.own_delete > 0 and record.causes == 1 then
    record.doubt, record.causes = 0, 0
    for _, entry in ipairs(nils) do
      entry.round = record.round
    end
    given.round = record.round
  elseif given.own_delete > 0 then
    record.causes = math.max(record.causes - 1, 0)
  end
  local index = answered_nil()
  -- In a pool, a second read is often another thread's. If it came after all doubt, so does its write.
  local follows_reread = not index and record.rereads > 0 and given.nils == 0 and now < record.handed + given.timeout
  record.rereads = record.rereads - (follows_reread and 1 or 0)
  local in_doubt = now < record.doubt or (not index and not follows_reread and now < record.tail)
  -- A doubted write whose nil is unknown may answer one from before the last invalidation.
  local round = index and nils[index].round or given.sure > 0 and given.round or record.round - (in_doubt and 1 or 0)
  round = given.own > 0 and math.min(round, given.round) or round
  if index then
    -- This write may come from another builder, such as one whose nil is not listed. The nil's own is then still to come.
    local may_be_another = given.sure == 0 or now < record.uncounted
    record.tail = may_be_another and math.max(record.tail, record.doubt) or record.tail
    -- The proxy that gave the nil must not take the record's end for a loss.
    record.keep = given.nils == 0 and nils[#nils].time + MEMORY or record.keep
    if given.whole == 0 and #nils > 1 then
      lose_count(nils[#nils].time + MEMORY)
    end
    took = now - remove_nil(index).time
  end
  if given.whole > 0 or record.stored == 1 then
    record.limit, doubted = 0, 0
  end
  record.began = 0
  if life ~= -2 then
    store(round, in_doubt, SHORT_LIFE)
    record.stored, doubted = 2, counted_before and 0 or doubted
  end
end

function operations.refresh()
  local is_due = life >= given.least and life <= given.most
  if is_due and (#nils == 0 or now - nils[#nils].time > given.most) then
    state, granted, record.stored = 'first', 1, 2
    add_nils(1, 0)
  end
end

-- A value that no write has announced went straight to Redis, or its announcement is on its way.
if life ~= -2 and record.stored == 0 and operation ~= 'invalidate' then
  local index = answered_nil()
  store(index and nils[index].round or record.round, now < record.doubt, SHORT_LIFE / 2)
  record.quiet = index and now + QUIET or 0
end

if record.call == given.call and record.granted > 0 then
  -- The call was sent again, after its reply was lost.
  state, granted = 'first', record.granted
elseif record.call == given.call and operation == 'wrote' then
  -- So was this one. Its nil has gone from the list, so a second judgement would lift the value's limit.
  wakes = true
elseif operations[operation] then
  operations[operation]()
end
if granted > 0 or operation == 'wrote' or given.nils > 0 then
  record.call, record.granted = given.call, granted
end

local limit = record.limit > 0 and life ~= -2 and math.max(record.limit - now, 0) or -1
if limit == 0 then
  state, wakes = 'removed', true
  lose_value()
end
if key and limit >= 0 and (life == -1 or life > limit or limit == 0) then
  redis.call('PEXPIRE', key, limit)
end

-- Every proxy guards a key that is in doubt, against a TTL that is raised and a write that is never announced.
-- An unannounced value may live for half a second after a guard finds it, so a guard also looks that long before a limit.
local guard_in = record.limit > 0 and record.limit - now or -1
if guard_in < 0 and now < record.doubt then
  guard_in = math.max(record.settles - now, SHORT_LIFE)
end
guard_in = guard_in > SHORT_LIFE / 2 and guard_in - SHORT_LIFE / 2 or guard_in
if guard_in < 0 then
  record.guard = 0
elseif record.guard == 0 then
  record.guard = given.call
  redis.pcall('PUBLISH', channel, 'doubt ' .. record.guard .. ' ' .. guard_in .. ' ' .. subject)
end
if wakes and record.waited > 0 then
  record.waited = now < record.quiet and 1 or 0
  redis.pcall('PUBLISH', channel, subject)
end

local build_ends = record.began > 0 and record.began + given.timeout + SHORT_LIFE or 0
local last_nil = math.max(nils[1] and nils[#nils].time + MEMORY or 0, build_ends)
local last_look = record.limit > 0 and record.limit + SHORT_LIFE or 0
record.ends = math.max(last_nil, last_look, record.keep, record.uncounted, record.doubt, record.tail, record.quiet)
local words = {}
for _, field in ipairs(FIELDS) do
  table.insert(words, record[field])
end
for _, entry in ipairs(nils) do
  table.insert(words, entry.round .. ' ' .. entry.time)
end
local new_text = table.concat(words, ' ')
if record.ends <= now then
  record.id = 0
  redis.call('DEL', record_key)
elseif not text then
  redis.call('SET', record_key, new_text, 'PX', record.ends - now)
elseif new_text ~= text and redis.pcall('SET', record_key, new_text, 'PX', record.ends - now).err then
  -- A full Redis lets a script go on writing once it has begun, and this takes no more room than before.
  redis.call('DEL', record_key)
  redis.call('SET', record_key, new_text, 'PX', record.ends - now)
end

-- When a waiter should look again although nothing wakes it.
local look_in = record.quiet - now
if life == -2 then
  local overdue = given.overdue > 0 and given.overdue or given.timeout
  local patience = record.began_round < record.round and given.timeout / 2 or given.timeout
  look_in = math.min(record.handed + overdue, record.began + patience) - now
end
return {
  state, record.id, record.round, record.value_round, granted, record.began, look_in, life, took, doubted, limit,
  record.guard, guard_in,
}

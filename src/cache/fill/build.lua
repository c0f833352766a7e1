-- Takes, inspects and ends the lease on a client's build. While a slot migrates, only `build` is given.
--
-- The record `B<token>` outlives its lease by `unfilled_ms`, and then marks a key that nobody filled. So a build
-- times out without any proxy's help.
local build, key, copy = KEYS[1], KEYS[2], KEYS[3]
local intent, token, channel, message = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local lease_ms, unfilled_ms = tonumber(ARGV[5]), tonumber(ARGV[6])
-- Both are 0 without refresh_ahead.
local window_ms, longest_window_ms = tonumber(ARGV[7]), tonumber(ARGV[8])

local record = redis.call('GET', build) or ''
local holder = string.sub(record, 1, 1) == 'B' and string.sub(record, 2)
local life = key and redis.call('PTTL', key) or -2

local function found(state, left, value)
  return { state, holder or '', left or 0, value or false }
end

local function take_lease()
  redis.call('SET', build, 'B' .. token, 'PX', lease_ms + unfilled_ms)
end

local function end_build()
  redis.call('DEL', build, copy)
  -- A value whose whole life is not much longer than the window would be rebuilt without pause.
  if life > 1 and life < 2 * longest_window_ms then
    redis.pcall('SET', build, 'W', 'PX', math.floor(life / 2))
  end
  if holder then
    redis.pcall('PUBLISH', channel, message)
  end
end

if intent == 'written' then
  end_build()
  return found('ended')
elseif intent == 'release' then
  -- The copy does not move back, as the key may have been deleted since. Its next reader is handed the build.
  if holder == token then
    redis.call('DEL', build)
    redis.pcall('PUBLISH', channel, message)
  end
  return found('ended')
end

if life ~= -2 then
  local due = intent == 'refresh' and record == '' and life > 0 and life <= window_ms
  -- A lease is only taken on a missing key, so this one was written straight to Redis, or just now.
  if holder then
    end_build()
  end
  local value = (due or intent == 'read') and redis.pcall('GET', key)
  if type(value) == 'table' then
    return string.find(value.err, 'WRONGTYPE') and found('present') or value
  elseif not due or not value then
    return found('present', 0, value)
  end
  -- The application may store with NX, so the key must really be gone.
  take_lease()
  redis.call('SET', copy, value, 'PX', life)
  redis.call('DEL', key)
  return found('acquired')
end

local old = intent == 'read' and window_ms > 0 and copy and redis.call('GET', copy)
local left = holder and redis.call('PTTL', build) - unfilled_ms or 0
if holder == token then
  -- The call was sent again, after its reply was lost.
  return found('acquired', 0, old)
elseif left > 0 then
  return found('held', left, old)
elseif holder and not old then
  return found('unfilled')
elseif intent ~= 'read' then
  return found('missing')
end
-- With an old value to serve nobody waits, so a build that timed out is handed out again.
take_lease()
return found('acquired', 0, old)

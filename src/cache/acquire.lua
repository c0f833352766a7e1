-- Reads a key again and, if it still needs a load that no one else is running, takes the lease.
-- While a slot migrates, a script can have only one key, so `key` may be missing; `settle` is there only if needed.
local side, key, settle = KEYS[1], KEYS[2], KEYS[3]
local token, lease_ms, awaited = ARGV[1], ARGV[2], ARGV[3]
local old_digest, old_life, failure_memory = ARGV[4], tonumber(ARGV[5]), tonumber(ARGV[6])

local settling = settle and redis.call('PTTL', settle) or -2
local digest, life, failures = '', -2, 0
local function found(state, text)
  return { state, text or '', digest, life, settling, failures }
end

local value = key and redis.pcall('GET', key)
if type(value) == 'table' then
  return string.find(value.err, 'WRONGTYPE') and found('foreign') or value
elseif value then
  digest, life = redis.sha1hex(value), redis.call('PTTL', key)
  if digest ~= old_digest or life > old_life or (life < 0) ~= (old_life < 0) then
    return found('present', value)
  end
end

local record = redis.call('GET', side) or ''
local kind, rest = string.sub(record, 1, 1), string.sub(record, 2)
if kind == 'L' and rest ~= token then
  life = redis.call('PTTL', side)
  return found('held', rest)
elseif kind == 'V' then
  return found('kept', rest)
elseif not value and (kind == 'A' or (kind == 'N' and rest == awaited)) then
  return found('absent')
elseif kind == 'F' then
  local count, cause = string.match(rest, '^(%d+):(.*)$')
  failures = tonumber(count) or 0
  -- With no old value readers get errors, so the pause is short. With one, it doubles from 0.5 s to 4 s.
  local pause = value and 250 * 2 ^ math.min(failures, 4) or 400
  -- Those who waited for the load share its failure, however late they look.
  if awaited ~= '' or failure_memory - redis.call('PTTL', side) < pause then
    return found('failed', cause)
  end
end

if redis.pcall('SET', side, 'L' .. token, 'PX', lease_ms).err then
  -- A full Redis lets a script go on writing once it has begun. A lease is small, and soon gone.
  redis.call('DEL', side)
  redis.call('SET', side, 'L' .. token, 'PX', lease_ms)
end
return found('acquired')

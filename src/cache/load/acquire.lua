-- Reads a key again and, if it still needs a load that no one else is running, takes the lease.
-- While a slot migrates, a script can have only one key, so all but the first may be missing.
-- `settle` is there only if needed.
local side, key, doubt, settle = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local token, lease_ms, awaited, failure_memory = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
-- The value that the caller has no use for: one with at most this PTTL (if any is given) and with this digest.
-- The digest `*` stands for any value but the empty one, and the empty digest for none.
local old_life, old_digest = tonumber(ARGV[5]), ARGV[6]
local doubt_margin = tonumber(ARGV[7])

local settling = settle and redis.call('PTTL', settle) or -2
local life = key and redis.call('PTTL', key) or -2
local exists = life ~= -2
-- The record comes first, so that a large value is not read at each look while nothing can be done about it.
local record = redis.call('GET', side) or ''
local kind, rest = string.sub(record, 1, 1), string.sub(record, 2)
-- The TTL of a value whose life was cut short says nothing about its age.
local is_short = settling >= 0 or (exists and redis.call('PTTL', doubt) > doubt_margin)
local aged = exists and not is_short and (not old_life or (life <= old_life and (life < 0) == (old_life < 0)))
local function found(state, text, number)
  return { state, text or '', number or 0, life, settling }
end

local failures = 0
if aged or not exists then
  if kind == 'L' and rest ~= token then
    return found('held', rest, redis.call('PTTL', side))
  elseif kind == 'F' then
    local count, cause = string.match(rest, '^(%d+):(.*)$')
    failures = tonumber(count) or 0
    -- With no old value readers get errors, so the pause is short. With one, it doubles from 0.5 s to 4 s.
    local pause = exists and 250 * 2 ^ math.min(failures, 4) or 400
    -- Those who waited for the load share its failure, however late they look.
    if awaited ~= '' or failure_memory - redis.call('PTTL', side) < pause then
      return found('failed', cause)
    end
  end
end

local digest = ''
local value = exists and redis.pcall('GET', key)
if type(value) == 'table' then
  return string.find(value.err, 'WRONGTYPE') and found('foreign') or value
elseif value then
  digest = aged and old_digest ~= '' and redis.sha1hex(value)
  if not digest or (digest ~= old_digest and (old_digest ~= '*' or value == '')) then
    return found('present', value, is_short and 1)
  end
end

if kind == 'V' then
  return found('kept', rest)
elseif not value and (kind == 'A' or (kind == 'N' and rest == awaited)) then
  return found('absent')
end

if redis.pcall('SET', side, 'L' .. token, 'PX', lease_ms).err then
  -- A full Redis lets a script go on writing once it has begun. A lease is small, and soon gone.
  redis.call('DEL', side)
  redis.call('SET', side, 'L' .. token, 'PX', lease_ms)
end
return found('acquired', digest, failures)

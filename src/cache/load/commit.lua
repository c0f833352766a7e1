-- Ends a lease. The key changes only if the lease still stands and the key is as it was when that was taken.
-- Returns the verdict, and Redis's errors, if any, for the store and for the message.
local side, key, doubt = KEYS[1], KEYS[2], KEYS[3]
local token, channel, message, record, record_ms = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local old_digest, old_life, may_be_gone = ARGV[6], tonumber(ARGV[7]), ARGV[8]
-- The guard is 0 unless the value is in doubt.
local guard, doubt_ms, value, value_ms = ARGV[9], ARGV[10], ARGV[11], ARGV[12]

if redis.call('GET', side) ~= 'L' .. token then
  return { 'refused', '', '' }
end

local verdict, store_error = 'accepted', nil
if key then
  local current = redis.pcall('GET', key)
  local unchanged = not current and (old_digest == '' or may_be_gone == '1')
  if type(current) == 'string' and redis.sha1hex(current) == old_digest then
    local life = redis.call('PTTL', key)
    unchanged = life <= old_life and (life < 0) == (old_life < 0)
  end
  if not unchanged then
    verdict = 'refused'
  elseif value then
    local result = value_ms and redis.pcall('SET', key, value, 'PX', value_ms) or redis.pcall('SET', key, value)
    verdict, store_error = result.err and 'unstored' or verdict, result.err
  elseif current then
    redis.call('DEL', key)
  end
end

if verdict == 'accepted' and value then
  -- The doubt of an earlier value ends with it.
  redis.call('DEL', side, doubt)
  if guard ~= '0' then
    redis.pcall('SET', doubt, guard .. ' ' .. redis.sha1hex(value), 'PX', doubt_ms)
    redis.pcall('PUBLISH', channel, 'doubt ' .. guard .. ' ' .. value_ms .. ' ' .. message)
  end
elseif verdict ~= 'accepted' or record == '' or redis.pcall('SET', side, record, 'PX', record_ms).err then
  redis.call('DEL', side)
end
local published = redis.pcall('PUBLISH', channel, message)
return { verdict, store_error or '', type(published) == 'table' and published.err or '' }

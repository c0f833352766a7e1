-- Takes, renews or releases the right to read a change log. Only its holder can change the saved checkpoint.
-- Returns nil if the lease is not this token's, and otherwise the checkpoint, which is empty if there is none.
local lease, saved = KEYS[1], KEYS[2]
local action, token, lease_ms, checkpoint_ms, checkpoint = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]

local holder = redis.call('GET', lease)
if holder ~= token and (holder or action ~= 'take') then
  return false
end

-- A full Redis lets a script go on writing once it has begun, and invalidating is what makes room.
redis.call('DEL', lease)
if action ~= 'release' then
  redis.call('SET', lease, token, 'PX', lease_ms)
end
if checkpoint then
  redis.call('SET', saved, checkpoint, 'PX', checkpoint_ms)
end
return redis.call('GET', saved) or ''

-- Takes, renews or releases the right to read a change log. Only its holder can change the saved checkpoint.
-- Returns the holder's token and, if that is this one, the checkpoint. Each is empty if there is none.
local lease, saved = KEYS[1], KEYS[2]
local action, token, displaced, lease_ms, checkpoint_ms, checkpoint = unpack(ARGV)

local holder = redis.call('GET', lease) or ''
if holder ~= token and not (action == 'take' and (holder == '' or holder == displaced)) then
  return { holder, '' }
end

-- A full Redis lets a script go on writing once it has begun, and invalidating is what makes room.
redis.call('DEL', lease)
if action ~= 'release' then
  redis.call('SET', lease, token, 'PX', lease_ms)
end
if checkpoint then
  redis.call('SET', saved, checkpoint, 'PX', checkpoint_ms)
end
return { token, redis.call('GET', saved) or '' }

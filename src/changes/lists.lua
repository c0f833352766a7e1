-- Maintains a list of keys. The empty member of an index says whether that is complete: see docs/format.md.
local list, action = KEYS[1], ARGV[1]
local DAY_MS = 86400000

if action == 'forget' then
  -- Each listing changes its key's score, so a key that was listed again since it was read stays.
  for at = 2, #ARGV, 2 do
    if tonumber(redis.call('ZSCORE', list, ARGV[at]) or '') == tonumber(ARGV[at + 1]) then
      redis.call('ZREM', list, ARGV[at])
    end
  end
  return redis.call('ZSCORE', list, '')
elseif action == 'expire' then
  redis.call('ZREMRANGEBYSCORE', list, '(0', redis.call('TIME')[1] .. '000000')
elseif action == 'begin' then
  -- Removing first lets the script go on writing in a full Redis.
  redis.call('ZREM', list, '')
  redis.call('ZADD', list, ARGV[2], '')
elseif action == 'complete' and tonumber(redis.call('ZSCORE', list, '') or '') == tonumber(ARGV[2]) then
  redis.call('ZREM', list, '')
  redis.call('ZADD', list, '+inf', '')
end

if redis.call('PTTL', list) < DAY_MS / 2 then
  redis.call('PEXPIRE', list, DAY_MS)
end
return false

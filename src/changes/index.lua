-- Maintains the index of a rule's keys. Its empty member says whether it is complete: see docs/format.md.
local index, action = KEYS[1], ARGV[1]
local DAY_MS = 86400000

if action == 'forget' then
  -- Each load changes its key's score, so a key that was loaded again since it was read stays.
  for at = 2, #ARGV, 2 do
    if tonumber(redis.call('ZSCORE', index, ARGV[at]) or '') == tonumber(ARGV[at + 1]) then
      redis.call('ZREM', index, ARGV[at])
    end
  end
elseif action == 'begin' then
  -- Removing first lets the script go on writing in a full Redis.
  redis.call('ZREM', index, '')
  redis.call('ZADD', index, ARGV[2], '')
elseif action == 'complete' and tonumber(redis.call('ZSCORE', index, '') or '') == tonumber(ARGV[2]) then
  redis.call('ZREM', index, '')
  redis.call('ZADD', index, '+inf', '')
end

if redis.call('PTTL', index) < DAY_MS then
  redis.call('PEXPIRE', index, DAY_MS)
end
return redis.call('ZSCORE', index, '')

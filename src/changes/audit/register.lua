-- Keeps the fingerprints of loaded values in a sorted set. The empty member's score counts those that were ever added.
-- The first `loaded` fingerprints are added, and the others only renewed. Returns 1 for each that is now in the set.
local set, capacity, life_ms, loaded = KEYS[1], tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3])
local count, are_known = tonumber(redis.call('ZSCORE', set, '')) or 0, {}
for at = 1, #ARGV - 3 do
  local fingerprint = ARGV[at + 3]
  are_known[at] = (at <= loaded or redis.call('ZSCORE', set, fingerprint)) and 1 or 0
  if are_known[at] == 1 then
    count = count + redis.call('ZADD', set, count + 1, fingerprint)
  end
end
if count > 0 then
  redis.call('ZADD', set, count, '')
  redis.call('ZREMRANGEBYSCORE', set, '-inf', count - capacity)
  redis.call('PEXPIRE', set, life_ms)
end
return are_known

-- Extends a lease, if it still stands.
if redis.call('GET', KEYS[1]) == 'L' .. ARGV[1] then
  return redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
return 0

-- Lists a key in its rule's index, until nothing that its load may store can be left. Scores are microseconds.
local index, key, life_ms, keep_ms = KEYS[1], ARGV[1], tonumber(ARGV[2]), ARGV[3]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local function whole(number)
  return string.format('%.0f', number)
end

-- Whoever clears the rule removes a key only if its score is as they read it, so each load must change the score.
local score = math.max(now + life_ms * 1000, (tonumber(redis.call('ZSCORE', index, key)) or 0) + 1)
redis.call('ZADD', index, whole(score), key)
redis.call('ZREMRANGEBYSCORE', index, '(0', whole(now))
if redis.call('PTTL', index) < tonumber(keep_ms) then
  redis.call('PEXPIRE', index, keep_ms)
end
return 1

-- Lists a key in a sorted set for as long as it may exist. A score is Redis's time in microseconds.
-- With `own_score`, it instead shortens the listing that has that score. Returns the key's score.
local list, key = KEYS[1], ARGV[1]
local stay_ms, keep_ms, own_score = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local function whole(number)
  return string.format('%.0f', number)
end

local old, score = tonumber(redis.call('ZSCORE', list, key)) or 0, now + stay_ms * 1000
if not own_score then
  -- Others remove or shorten a listing only if its score is as they saw it, so each listing must change the score.
  score = math.max(score, old + 1)
elseif old ~= own_score then
  return old
end
redis.call('ZADD', list, whole(score), key)
redis.call('ZREMRANGEBYSCORE', list, '(0', whole(now))

-- The list lives as long as its last member. Only a small list of spellings has its life cut to that.
local life_ms = math.max(keep_ms, (score - now) / 1000)
local page = own_score and keep_ms == 0 and redis.call('ZSCAN', list, 0, 'COUNT', 100)
if page and page[1] == '0' then
  for at = 2, #page[2], 2 do
    life_ms = math.max(life_ms, (page[2][at] - now) / 1000)
  end
  redis.call('PEXPIRE', list, whole(life_ms))
elseif redis.call('PTTL', list) < life_ms then
  redis.call('PEXPIRE', list, whole(life_ms))
end
return score

-- Reads and changes the records that say whether rules are followed. docs/format.md describes them.
-- Each key has an action: 'look', 'claim', 'cleared', or the age in milliseconds of a new proof.
-- Returns for each key the age of its proof, or one of these:
local NOTHING, FALLEN_BACK, CLAIMED = -1, -2, -3
local claim, claim_ms, record_ms, max_lag_ms = 'C' .. ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])

local function write(key, record, ms)
  -- A full Redis lets a script go on writing once it has begun with a deletion.
  redis.call('DEL', key)
  redis.call('SET', key, record, 'PX', ms)
end

local function update(key, action)
  local record = redis.call('GET', key)
  local age = record == 'P' and math.max(record_ms - redis.call('PTTL', key), 0)
  local has_fallen_back = record and (record == 'F' or record:sub(1, 1) == 'C')
  local new_age = tonumber(action)
  if new_age then
    if new_age < (age or record_ms) then
      write(key, 'P', record_ms - new_age)
      return new_age
    end
  elseif action == 'cleared' and record == claim then
    write(key, 'F', record_ms)
  elseif action == 'claim' and (record == claim or not (has_fallen_back or age and age < max_lag_ms)) then
    write(key, claim, claim_ms)
    return CLAIMED
  end
  return age or has_fallen_back and FALLEN_BACK or NOTHING
end

local results = {}
for at, key in ipairs(KEYS) do
  results[at] = update(key, ARGV[4 + at])
end
return results

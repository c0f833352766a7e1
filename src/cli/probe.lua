-- Runs every command that a lease needs, on a key of its own that it leaves no trace of.
redis.call('SET', KEYS[1], redis.sha1hex(''), 'PX', 1000)
redis.call('GET', KEYS[1])
redis.call('PTTL', KEYS[1])
redis.call('PEXPIRE', KEYS[1], 1000)
return redis.call('DEL', KEYS[1])

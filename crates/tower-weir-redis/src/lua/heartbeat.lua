-- Keeps the process ARGV[1] in the set KEYS[1] for ARGV[2] milliseconds. Returns the time in
-- microseconds, the number of processes, and 1 if this one was not in the set.

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if redis.call('TYPE', KEYS[1]).ok ~= 'zset' then
  redis.call('UNLINK', KEYS[1])
end
-- This comes first, since a full server refuses a script only at its first write, and never one that
-- removes.
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
local is_new = redis.call('ZADD', KEYS[1], now + ARGV[2], ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return { time[1] * 1000000 + time[2], redis.call('ZCARD', KEYS[1]), is_new }

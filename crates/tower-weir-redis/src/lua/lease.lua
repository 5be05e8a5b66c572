-- Takes or renews the lease KEYS[1] for the holder ARGV[1], for ARGV[2] milliseconds. Zero gives it
-- up. Returns 0 if another has it.

local holder = redis.pcall('GET', KEYS[1])
-- A lease that is not one of ours might never end.
if holder and holder ~= ARGV[1] and redis.call('PTTL', KEYS[1]) >= 0 then
  return 0
end
if ARGV[2] == '0' then
  redis.call('DEL', KEYS[1])
else
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
end
return 1

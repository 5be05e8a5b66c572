-- Enters an answer in the index KEYS[1] of all cached answers, and makes room for it. ARGV has its
-- identity, its size in bytes, its life in milliseconds, and the most that all answers may take.
-- Returns 1 if it may be stored or else 0, and the identities of the answers to delete.
--
-- The index is a sorted set of `IDENTITY:SIZE`, by when each expires. The member `total` has the sum
-- of the sizes as a negative score, so that the index is one key and is lost or kept whole.

-- The most answers that one call removes, so that Redis is never kept busy for long.
local MOST_REMOVED = 500

local index, member = KEYS[1], ARGV[1] .. ':' .. ARGV[2]
local size, life, room = tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
if redis.call('TYPE', index).ok ~= 'zset' then
  redis.call('UNLINK', index)
end
local total = -(tonumber(redis.call('ZSCORE', index, 'total')) or 0)

---@param name string
local function remove(name)
  if redis.call('ZREM', index, name) == 1 then
    total = math.max(0, total - (tonumber(name:match(':(%d+)$')) or 0))
  end
end

-- The cache takes half of the server's memory at most, since a full server would refuse the limits'
-- records or evict them. One that does not evict gives it half of what other data leave free.
local memory = redis.pcall('INFO', 'memory')
local most = type(memory) == 'string' and tonumber(memory:match('\nmaxmemory:(%d+)')) or 0
if most > 0 then
  local used = tonumber(memory:match('\nused_memory:(%d+)')) or 0
  local others = memory:find('noeviction') and math.max(0, used - total) or 0
  room = math.min(room, (most - others) / 2)
end

remove(member)
for _, name in ipairs(redis.call('ZRANGEBYSCORE', index, '(0', now, 'LIMIT', 0, MOST_REMOVED)) do
  remove(name)
end
local evicted = {}
while size <= room and total + size > room and #evicted < MOST_REMOVED do
  local oldest = redis.call('ZRANGEBYSCORE', index, '(0', '+inf', 'LIMIT', 0, 1)[1]
  if not oldest then
    total = 0
    break
  end
  remove(oldest)
  evicted[#evicted + 1] = oldest:match('^%x*')
end

local fits = total + size <= room
if fits then
  total = total + size
  redis.call('ZADD', index, now + life, member)
end
-- A server that has no room for any answer gets no index either.
if total > 0 then
  redis.call('ZADD', index, -total, 'total')
  redis.call('PEXPIRE', index, math.max(life, redis.call('PTTL', index)))
else
  redis.call('UNLINK', index)
end
return { fits and 1 or 0, evicted }

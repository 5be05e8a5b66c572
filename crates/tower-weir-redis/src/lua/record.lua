-- The record of a lane, of the global limits or of a budget: a hash with its `head`, a field `c:ID`
-- for each counter, and a field `m:ID` for each member. All are MessagePack, and the names of their
-- fields are part of the stored format.

local exchange, LEASE, TICK = cmsgpack.unpack(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local MEMBER = 'm:' .. exchange.member

-- The places in a weight.
local UPFRONT, UPFRONT_VARIANCE, FIXED_HOLD, OUTPUT_MEAN, OUTPUT_VARIANCE = 1, 2, 3, 4, 5
local OUTPUT_RATE, RATE_TIMES_START, OUTPUT_CEILING = 6, 7, 8
local WEIGHTLESS = { 0, 0, 0, 0, 0, 0, 0, 0 }

---@class Holds Calls in flight.
---@field calls integer
---@field held table<string, number[]> Their weight on each counter.

---@class Member: Holds
---@field number integer Of its last exchange.
---@field expires number

---@class Place A member's place in line.
---@field priority integer
---@field turn number
---@field backlog integer
---@field sizes table<string, number> Of its first call, on each counter.
---@field expires number

---@class Head: Holds
---@field born number
---@field at number The time of the last exchange, which no later one goes back behind.
---@field expires number
---@field swept number
---@field booked number? When a call was last granted.
---@field paused_until number
---@field line table<string, Place>

---@class Record
---@field key string
---@field report table The member's report.
---@field head Head
---@field member Member
---@field counters Counter[]

---@param packed string|false
---@param field string One that it must have.
---@return table? value Nothing for what is damaged.
local function decode(packed, field)
  local is_whole, value = pcall(cmsgpack.unpack, packed or '')
  return is_whole and type(value) == 'table' and type(value[field]) == 'number' and value or nil
end

---@param sum number[]?
---@param weight number[]
---@param sign 1|-1
---@return number[]
local function plus(sum, weight, sign)
  local result = {}
  for place, old in ipairs(sum or WEIGHTLESS) do
    result[place] = max(0, old + sign * weight[place])
  end
  return result
end

---@param sum Holds
---@param holds Holds
---@param sign 1|-1
local function add_holds(sum, holds, sign)
  sum.calls = max(0, sum.calls + sign * holds.calls)
  for id, weight in pairs(holds.held) do
    sum.held[id] = plus(sum.held[id], weight, sign)
  end
end

---@param key string
---@param report table
---@param now number
---@return Record
local function load(key, report, now)
  local names = { 'head', MEMBER }
  for index, terms in ipairs(report.counters) do
    names[index + 2] = 'c:' .. terms.id
  end
  local fields = redis.pcall('HMGET', key, unpack(names))
  local head = decode(fields[1], 'born')
  if not head then
    redis.call('UNLINK', key)
    head = { born = now, at = now, expires = 0, swept = now, paused_until = 0, calls = 0, held = {}, line = {} }
    fields = {}
  end
  local member = decode(fields[2], 'number') or { number = 0, calls = 0, held = {} }
  local counters = {}
  for index = 1, #report.counters do
    counters[index] = decode(fields[index + 2], 'sum') or { sum = 0 }
  end
  return { key = key, report = report, head = head, member = member, counters = counters }
end

-- Frees what silent members held, and drops the counters of limits that are gone. Summing afresh
-- also keeps rounding errors from adding up.
---@param record Record
---@param now number
local function sweep(record, now)
  local head, fields = record.head, redis.call('HGETALL', record.key)
  head.swept, head.calls, head.held = now, 0, {}
  for index = 1, #fields, 2 do
    local name = fields[index]
    local member = name:sub(1, 2) == 'm:' and decode(fields[index + 1], 'number')
    local counter = name:sub(1, 2) == 'c:' and decode(fields[index + 1], 'expires')
    if counter and counter.expires <= now then
      redis.call('HDEL', record.key, name)
    elseif member and (member.expires > now or name == MEMBER) then
      add_holds(head, member, 1)
    elseif member then
      redis.call('HDEL', record.key, name)
      -- The provider bills for a call whose caller has died.
      local terms = record.report.kind == 'budget' and record.report.counters[1]
      if terms and member.held[terms.id] then
        period.add(record.counters[1], terms, now, member.held[terms.id][FIXED_HOLD])
      end
    end
  end
end

-- Takes in the member's report. What it holds replaces what it held, so a lost report does no harm.
---@param record Record
---@param now number
local function take_in_report(record, now)
  local head, report, old = record.head, record.report, record.member
  if head.swept + TICK <= now then
    sweep(record, now)
  end
  head.paused_until = max(head.paused_until, report.paused_until or 0)
  record.member = { number = report.number, expires = now + LEASE, calls = report.calls, held = {} }
  for index, terms in ipairs(report.counters) do
    record.member.held[terms.id] = terms.held
    -- A server that has restarted from an older snapshot has less than the member has seen.
    local counter = record.counters[index]
    if terms.kind == 'period' and terms.period_ends == counter.ends then
      counter.sum = max(counter.sum, terms.at_least)
    end
    for _, change in ipairs(terms.changes) do
      if change.number > old.number then
        KINDS[terms.kind].add(counter, terms, min(now, change.at), change.amount)
      end
    end
  end
  add_holds(head, old, -1)
  add_holds(head, record.member, 1)
end

---@param record Record
---@param now number
local function save(record, now)
  local head, fields, ends = record.head, {}, max(now + LEASE, record.head.paused_until)
  for index, terms in ipairs(record.report.counters) do
    local counter = record.counters[index]
    counter.expires = max(KINDS[terms.kind].ends(counter, terms, now) + MAX_TRANSIT, counter.paced or 0)
    ends = max(ends, counter.expires)
    fields[2 * index - 1], fields[2 * index] = 'c:' .. terms.id, cmsgpack.pack(counter)
  end
  local is_longer = ends > head.expires
  head.at, head.expires = now, is_longer and floor(min(ends, 2 ^ 46)) + TICK or head.expires
  -- A full server refuses a script only at its first write, and never one that removes. Records are
  -- small, and a budget must not stop counting because cached answers have taken all the memory.
  redis.call('HDEL', record.key, '')
  redis.call('HSET', record.key, 'head', cmsgpack.pack(head), MEMBER, cmsgpack.pack(record.member), unpack(fields))
  if is_longer then
    redis.call('PEXPIREAT', record.key, string.format('%d', head.expires))
  end
end


-- One exchange: takes in a member's reports, and grants as many of its claims as fit every record.

-- A timer fires late by up to about this. The next call of an even flow makes up for it.
local LATENESS = 20
-- How late a member may come back, and keep its place in line.
local GRACE = 250

---@param weight number[]
---@return number
local function size_of(weight)
  return weight[UPFRONT] + weight[FIXED_HOLD] + weight[OUTPUT_MEAN]
end

-- Members that wait take turns, call by call. A newcomer's comes right after the next.
---@param head Head
---@param now number
---@return number turn
local function leave_line(head, now)
  local own, first = head.line[MEMBER], huge
  head.line[MEMBER] = nil
  for member, place in pairs(head.line) do
    if place.expires <= now then
      head.line[member] = nil
    elseif place.priority == exchange.priority then
      first = min(first, place.turn)
    end
  end
  if own and own.priority == exchange.priority and own.expires > now then
    return own.turn
  end
  return first == huge and 0 or first + 0.5
end

-- The other members' calls that come before this turn. Room is left for them, so that nobody has
-- to wait for a slow member, or be woken.
---@param head Head
---@param turn number
---@return integer calls
---@return table<string, number> sizes
local function ahead_of(head, turn)
  local all, sizes = 0, {}
  for _, place in pairs(head.line) do
    local calls = place.priority > exchange.priority and place.backlog or 0
    if place.priority == exchange.priority then
      calls = min(place.backlog, max(0, math.ceil(turn - place.turn)))
    end
    all = all + calls
    for id, size in pairs(place.sizes) do
      sizes[id] = (sizes[id] or 0) + calls * size
    end
  end
  return all, sizes
end

-- When a call fits the quota of the counter at `index`, and when at the earliest.
---@param record Record
---@param index integer
---@param call number[]
---@param ahead number
---@param now number
---@return number likely `huge` if that depends on what other calls do.
---@return number earliest
local function quota_not_until(record, index, call, ahead, now)
  local head, terms, counter = record.head, record.report.counters[index], record.counters[index]
  ---@type QuotaView
  local quota = {
    terms = terms,
    spent = counter,
    spent_as_generated = terms.as_generated and record.counters[terms.as_generated + 1] or counter,
    in_flight = head.calls > 0 and head.held[terms.id] or nil,
    last_booked = head.booked or head.born,
    ahead = ahead,
  }
  local likely, paced = fit(quota, call, now), terms.is_even and counter.paced or 0
  if terms.is_even and ahead > 0 then
    likely = max(likely, paced + ahead / terms.allowed * terms.window)
  end
  if max(likely, paced) <= now then return 0, 0 end
  return max(likely, paced), max(min(earliest_fit(quota, call), likely), paced)
end

-- Why a claim cannot be granted in this record, if it cannot.
---@param record Record
---@param claim integer
---@param turn number
---@param now number
---@return { likely: number, earliest: number, counter: integer? }?
local function denial_in(record, claim, turn, now)
  local head, report = record.head, record.report
  if report.kind == 'budget' then
    local terms = report.counters[1]
    local is_left = record.counters[1].sum + head.held[terms.id][FIXED_HOLD] < terms.size
    return not is_left and { likely = huge, earliest = 0, counter = 0 } or nil
  end
  local calls_ahead, ahead = ahead_of(head, turn)
  local denial = { likely = head.paused_until, earliest = head.paused_until }
  if head.calls + calls_ahead >= (report.max_calls or huge) then
    denial.likely = huge
  end
  for index, terms in ipairs(report.counters) do
    local call = terms.claims[claim]
    -- A call that uses no tokens, such as a listing of models, does not wait for any.
    if size_of(call) > 0 and terms.kind ~= 'generated' then
      local likely, earliest = quota_not_until(record, index, call, ahead[terms.id] or 0, now)
      if likely > denial.likely then
        denial.likely, denial.counter = likely, index - 1
      end
      denial.earliest = max(denial.earliest, earliest)
    end
  end
  return denial.likely > now and denial or nil
end

---@param record Record
---@param claim integer
---@param now number
local function book(record, claim, now)
  local holds = { calls = 1, held = {} }
  for index, terms in ipairs(record.report.counters) do
    local counter, call = record.counters[index], terms.claims[claim]
    holds.held[terms.id] = call
    KINDS[terms.kind].add(counter, terms, now, call[UPFRONT])
    if terms.is_even then
      local is_on_time = counter.paced and now < counter.paced + LATENESS
      counter.paced = (is_on_time and counter.paced or now) + min(size_of(call) / terms.allowed, MOST_DEBT) * terms.window
    end
  end
  record.head.booked = now
  add_holds(record.head, holds, 1)
  add_holds(record.member, holds, 1)
end

---@param record Record
---@param turn number
---@param granted integer
---@param back_at number
local function join_line(record, turn, granted, back_at)
  local sizes = {}
  for _, terms in ipairs(record.report.counters) do
    sizes[terms.id] = size_of(terms.claims[min(granted + 1, exchange.claims)])
  end
  record.head.line[MEMBER] = {
    priority = exchange.priority,
    turn = turn + granted,
    backlog = exchange.backlog - granted,
    sizes = sizes,
    expires = back_at + GRACE,
  }
end

-- A threshold is passed only on the way to a new peak, so the fleet raises it once in a window.
---@param counter Counter
---@param terms Terms
---@param now number
---@return number peak
local function peak_of(counter, terms, now)
  local kind = KINDS[terms.kind]
  local used = kind.used(counter, terms, now)
  if (counter.peak_ends or 0) <= now or used > counter.peak then
    counter.peak, counter.peak_ends = used, kind.ends(counter, terms, now)
  end
  return counter.peak
end

---@param record Record
---@param before number[] Each counter's peak before this exchange.
---@param now number
---@return table
local function state_of(record, before, now)
  local head, states = record.head, {}
  for index, terms in ipairs(record.report.counters) do
    local counter, all, own = record.counters[index], head.held[terms.id], record.member.held[terms.id]
    local held = all[FIXED_HOLD] + all[OUTPUT_MEAN]
    states[index] = {
      peak_before = before[index],
      peak_after = peak_of(counter, terms, now),
      used = KINDS[terms.kind].used(counter, terms, now),
      held = held,
      held_by_others = max(0, held - own[FIXED_HOLD] - own[OUTPUT_MEAN]),
      history = terms.wants_history and history(counter) or nil,
    }
  end
  return { born = head.born, paused_until = head.paused_until, counters = states }
end

local time = redis.call('TIME')
local now = time[1] * 1000 + time[2] / 1000
---@type Record[]
local records = {}
local answer = { lost = {}, granted = 0, records = {} }
for index, report in ipairs(exchange.reports) do
  local record = load(KEYS[index], report, now)
  -- A member that has given up on this exchange has made a later one.
  if report.number <= record.member.number then
    return redis.error_reply('ERR this exchange has been overtaken')
  end
  if report.born and report.born ~= record.head.born then
    table.insert(answer.lost, index - 1)
  end
  records[index], now = record, max(now, record.head.at)
end
answer.now = now
if #answer.lost > 0 then
  return cmsgpack.pack(answer)
end

local before, turns = {}, {}
for index, record in ipairs(records) do
  before[index], turns[index] = {}, leave_line(record.head, now)
  for place, terms in ipairs(record.report.counters) do
    KINDS[terms.kind].advance(record.counters[place], terms, now)
    before[index][place] = peak_of(record.counters[place], terms, now)
  end
  take_in_report(record, now)
end

-- A member stands in a record's line only if the records before it have room.
local lines = #records
while answer.granted < exchange.claims and not answer.denial do
  for index, record in ipairs(records) do
    answer.denial = denial_in(record, answer.granted + 1, turns[index] + answer.granted, now)
    if answer.denial then
      answer.denial.record, lines = index - 1, index
      break
    end
  end
  if not answer.denial then
    answer.granted = answer.granted + 1
    for _, record in ipairs(records) do
      book(record, answer.granted, now)
    end
  end
end

local back_at = min(now + TICK, answer.denial and answer.denial.likely or now)
if answer.denial and answer.denial.likely == huge then
  answer.denial.likely, back_at = nil, now + GRACE
end
for index, record in ipairs(records) do
  if index <= lines and exchange.backlog > answer.granted then
    join_line(record, turns[index], answer.granted, back_at)
  end
  answer.records[index] = state_of(record, before[index], now)
  save(record, now)
end
return cmsgpack.pack(answer)

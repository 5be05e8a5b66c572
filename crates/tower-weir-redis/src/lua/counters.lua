-- The three kinds of counter. `fleet/memory` in tower-weir has the same in Rust. Times are in
-- milliseconds since the Unix epoch. Each function takes a counter's stored state, and its terms
-- from the exchange.

local floor, max, min, sqrt, huge = math.floor, math.max, math.min, math.sqrt, math.huge

-- The longest that a call is taken to need to reach the provider.
local MAX_TRANSIT = 250
-- A bucket carries debt, so one amount counts as no more than this many quotas.
local MOST_DEBT = 10
-- Amounts within one of this many parts of a window lapse together with the last of them.
local SLICES = 256
-- A slice is its last time and its amount. They stay packed, so that few are ever read.
local SLICE, SLICE_LEN = '<dd', 16

---@class Terms
---@field id string
---@field kind 'sliding'|'generated'|'bucket'|'period'
---@field window number
---@field period_ends number
---@field next_period_ends number
---@field allowed number What may be spent in each window.
---@field size number What may be spent at once.
---@field is_even boolean
---@field as_generated integer? The index, from 0, of the `generated` counter of the same quota.
---@field held number[]
---@field changes { number: integer, at: number, amount: integer }[]
---@field claims number[][]
---@field wants_history boolean

---@class Counter
---@field sum number
---@field slices string? Of a sliding window.
---@field at number? When a bucket was last taken from.
---@field level number? What it lacked then.
---@field began number? When it was last full.
---@field ends number? Of a period.
---@field paced number? When an even flow lets the next call go.
---@field peak number? The most that it has had lately.
---@field peak_ends number?
---@field expires number?

---@class Kind
---@field advance fun(it: Counter, terms: Terms, now: number) Forgets what has lapsed.
---@field add fun(it: Counter, terms: Terms, at: number, amount: number) Less than 0 corrects.
---@field used fun(it: Counter, terms: Terms, now: number): number
---@field falls_to fun(it: Counter, terms: Terms, level: number): number 0 if it has long been so low.
---@field ends fun(it: Counter, terms: Terms, now: number): number When it will have nothing to keep.

---@type Kind, Kind, Kind
local sliding, bucket, period = {}, {}, {}
---@type table<string, Kind>
local KINDS = { sliding = sliding, generated = sliding, bucket = bucket, period = period }

function sliding.advance(it, terms, now)
  local slices, from = it.slices or '', 1
  while from < #slices do
    local last, amount = struct.unpack(SLICE, slices, from)
    if last + terms.window + MAX_TRANSIT > now then break end
    it.sum, from = it.sum - amount, from + SLICE_LEN
  end
  it.slices = from == 1 and slices or slices:sub(from)
end

function sliding.add(it, terms, at, amount)
  local slices, grain = it.slices, terms.window / SLICES
  local slot, low, high = floor(at / grain), 0, #slices / SLICE_LEN
  while low < high do
    local middle = floor((low + high) / 2)
    if floor(struct.unpack(SLICE, slices, middle * SLICE_LEN + 1) / grain) < slot then
      low = middle + 1
    else
      high = middle
    end
  end
  local from, last, old = low * SLICE_LEN + 1, at, 0
  local rest = from
  if from < #slices and floor(struct.unpack(SLICE, slices, from) / grain) == slot then
    last, old, rest = struct.unpack(SLICE, slices, from)
  end
  local new = max(0, old + amount)
  if new ~= old then
    it.sum = it.sum + new - old
    it.slices = slices:sub(1, from - 1) .. struct.pack(SLICE, max(last, at), new) .. slices:sub(rest)
  end
end

function sliding.used(it)
  return it.sum
end

function sliding.falls_to(it, terms, level)
  local left, time = it.sum, 0
  for from = 1, #it.slices, SLICE_LEN do
    if left <= level then break end
    local last, amount = struct.unpack(SLICE, it.slices, from)
    left, time = left - amount, last + terms.window
  end
  return time
end

function sliding.ends(_, terms, now)
  return now + terms.window
end

---@param it Counter
---@return number[][] slices
local function history(it)
  local slices = {}
  for from = 1, #(it.slices or ''), SLICE_LEN do
    local last, amount = struct.unpack(SLICE, it.slices, from)
    slices[#slices + 1] = { last, amount }
  end
  return slices
end

---@param it Counter
---@param terms Terms
---@return number
local function full_at(it, terms)
  return it.at + it.level * terms.window / terms.allowed
end

-- A bucket's sum is all that has been taken since it was last full.
function bucket.advance(it, terms, now)
  if not it.at or full_at(it, terms) + MAX_TRANSIT <= now then
    it.sum, it.level, it.at, it.began = 0, 0, 0, huge
  end
end

function bucket.add(it, terms, at, amount)
  amount = min(amount, max(MOST_DEBT * terms.allowed, terms.size))
  if amount > 0 then
    it.level, it.at, it.began = bucket.used(it, terms, at), max(it.at, at), min(it.began, at)
  elseif at < it.began then
    return
  end
  it.sum, it.level = max(0, it.sum + amount), max(0, it.level + amount)
end

function bucket.used(it, terms, now)
  return max(0, it.level - max(0, now - it.at) * terms.allowed / terms.window)
end

function bucket.falls_to(it, terms, level)
  return it.sum <= level and 0 or it.at + (it.level - level) * terms.window / terms.allowed
end

-- Members remember a window's spending, and would tell it again to a record that is gone.
function bucket.ends(it, terms, now)
  return max(full_at(it, terms), now + terms.window)
end

function period.advance(it, terms, now)
  if (it.ends or 0) <= now then
    it.sum, it.ends = 0, terms.period_ends > now and terms.period_ends or terms.next_period_ends
  end
end

function period.add(it, _, _, amount)
  it.sum = max(0, it.sum + amount)
end

period.used = sliding.used

function period.falls_to(it, _, level)
  return it.sum <= level and 0 or it.ends
end

function period.ends(it)
  return it.ends
end


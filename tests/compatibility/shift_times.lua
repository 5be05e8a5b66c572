-- Moves every time in the record KEYS[1] by ARGV[1] milliseconds. The record is as commit 57a5df9
-- wrote it, so this script does not follow later changes of the format.

---@type number
local shift = tonumber(ARGV[1])

-- The names of the times in a head, in a counter and in a member. The end of a period moves like
-- the rest, so a restored period has as long to run as it had when it was saved.
---@type string[]
local TIMES = {
  'born', 'at', 'expires', 'swept', 'booked', 'paused_until', 'began', 'ends', 'paced', 'peak_ends',
}
-- A slice of a sliding window is a time and an amount.
local SLICE, SLICE_LEN = '<dd', 16
-- The places in a weight of the rate of output, and of that rate times the start of each call.
local RATE, RATE_BY_START = 6, 7

---@param slices string
---@return string
local function shifted_slices(slices)
  local shifted = ''
  for from = 1, #slices, SLICE_LEN do
    local time, amount = struct.unpack(SLICE, slices, from)
    shifted = shifted .. struct.pack(SLICE, time + shift, amount)
  end
  return shifted
end

---@type string[]
local fields = redis.call('HGETALL', KEYS[1])
for index = 1, #fields, 2 do
  ---@type table
  local value = cmsgpack.unpack(fields[index + 1])
  for _, name in ipairs(TIMES) do
    -- Zero stands for no time at all.
    if value[name] and value[name] > 0 then
      value[name] = value[name] + shift
    end
  end
  if value.slices then
    value.slices = shifted_slices(value.slices)
  end
  for _, place in pairs(value.line or {}) do
    place.expires = place.expires + shift
  end
  for _, weight in pairs(value.held or {}) do
    weight[RATE_BY_START] = weight[RATE_BY_START] + weight[RATE] * shift
  end
  redis.call('HSET', KEYS[1], fields[index], cmsgpack.pack(value))
end

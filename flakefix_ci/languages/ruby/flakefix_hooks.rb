# frozen_string_literal: true

# What the hooks in the sources call. lab/instrumentation.py gives the formats.
module Flakefix
  class Hooks
    PLAN = "#{ENV.fetch('_FLAKEFIX_HOOKS', '/')}0"
    MOST_PASSES = 200
    COLLECT = 1
    # Bound now, since a test may replace them.
    SLEEP = Kernel.method(:sleep)
    NOW = Process.method(:clock_gettime)

    def self.planned
      new if File.exist?(PLAN)
    end

    def initialize
      head, *rows = File.readlines(PLAN).map { |line| line.split.map(&:to_i) }
      @events = head.first == 1 && File.open("#{PLAN}.events", 'a').tap { |file| file.sync = true }
      @planned = rows.group_by(&:first)
      @passes = Hash.new(0)
      GC.disable if rows.any? { |row| row.last == COLLECT }
    end

    def at(point)
      return unless @events || @planned.key?(point)

      count = @passes[point] += 1
      log('r', point) if count <= MOST_PASSES
      _, micros, _, _, action = @planned[point]&.find { |_, _, first, last| count.between?(first, last) }
      return unless micros

      log('i', point)
      action == COLLECT ? GC.start : SLEEP.call(micros / 1e6)
      log('c', point)
    end

    def show(number)
      log('l', number, "\t#{yield.inspect[0, 300].split.join(' ')}") if (@passes[-1 - number] += 1) <= MOST_PASSES
    rescue StandardError => e
      log('l', number, "\t(#{e.class})")
    end

    private

    # This kind of write keeps the interpreter's lock, so recording causes no switch of threads.
    def log(mark, point, value = '')
      return unless @events

      now = NOW.call(Process::CLOCK_MONOTONIC, :nanosecond)
      @events.write_nonblock("#{mark} #{point} #{now} #{Process.pid} thread #{Thread.current.object_id}#{value}\n")
    end
  end

  # Stands in while a warm process loads. Each fork then counts those passes under its own plan, as a fresh process would.
  class EarlyPasses
    def initialize
      @passes = Hash.new(0)
    end

    def at(point)
      @passes[point] += 1
    end

    def show(_number); end

    def planned
      hooks = Hooks.planned
      @passes.each { |point, count| count.times { hooks.at(point) } } if hooks
      hooks
    end
  end
end

$_ffx = ENV.key?('_FLAKEFIX_WARM') ? Flakefix::EarlyPasses.new : Flakefix::Hooks.planned

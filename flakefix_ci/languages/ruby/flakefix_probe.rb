# frozen_string_literal: true

# Reads the plan, and records what happens in each test of RSpec or Minitest.
require 'json'
require 'flakefix_surroundings'
require_relative 'flakefix_forks'

module Flakefix
  # Taken out of the environment, so that a runner which a test starts runs as usual.
  PLAN = (path = ENV.delete('_FLAKEFIX_PLAN')) && JSON.parse(File.read(path, encoding: 'UTF-8'))

  module Probe
    SERVICES = %w[PG Mysql2 Trilogy Redis Mongo].freeze

    class << self
      def start
        @file&.close
        @file = File.open(PLAN['records'], 'ab').tap { |file| file.sync = true }
        @owner = Process.pid
        Surroundings.shift_dates if Surroundings::CLOCKED
      end

      def write(record, fields = {})
        @file.write("#{JSON.generate(fields.merge(record: record))}\n") if Process.pid == @owner
      end

      def text(value)
        value.to_s.dup.force_encoding('UTF-8').scrub
      end

      def relative(path)
        text(File.expand_path(path, PLAN['folder']).delete_prefix("#{PLAN['root']}/"))
      end

      def explain(error)
        inner = error.respond_to?(:all_exceptions) ? error.all_exceptions.first : error
        { name: inner.class.to_s, message: text(inner.message), stack: (inner.backtrace || []).map { |x| text(x) } }
      end

      def begin_test(id)
        write(:start, test: id)
        earlier = ((@runs ||= Hash.new(0))[id] += 1) - 1
        srand(PLAN['seed'] + earlier) if PLAN['seed']
        draw_bytes(PLAN['secureSeed'] && Random.new(PLAN['secureSeed'] + earlier))
        return unless id == PLAN['target']

        watch_lines if PLAN['lines']
        watch_uses if Surroundings::WATCHED
      end

      def end_test(id, status, seconds, error)
        @trace&.disable
        write(:lines, lines: @lines.map { |path, lines| [relative(path), lines.keys] }) if @trace
        write(:uses, uses: uses) if @seed
        @trace = @seed = nil
        write(:result, test: id, status: status, seconds: seconds || 0, error: error && explain(error))
      end

      private

      def draw_bytes(generator)
        @generator = generator
        @entropy = false
        return if @replaced || !defined?(SecureRandom) || !(generator || Surroundings::WATCHED)

        real = @replaced = SecureRandom.method(:gen_random)
        draw = ->(size) { (@entropy = true) && @generator ? @generator.bytes(size) : real.call(size) }
        SecureRandom.singleton_class.prepend(Module.new { define_method(:gen_random, &draw) })
      end

      def watch_lines
        root = "#{PLAN['root']}/"
        @lines = Hash.new { |lines, path| lines[path] = {} }
        @trace = TracePoint.new(:line) { |point| @lines[point.path][point.lineno] = true if point.path.start_with?(root) }
        @trace.enable
      end

      def watch_uses
        Surroundings::USES.update(sleeps: 0)
        srand(@seed = PLAN['seed'] || Random.new_seed)
      end

      def uses
        drew = Random.rand != Random.new(@seed).rand
        Surroundings::USES.merge(generators: drew ? ['Kernel'] : [], entropy: @entropy,
                                 services: SERVICES.any? { |name| Object.const_defined?(name) })
      end
    end
  end
end

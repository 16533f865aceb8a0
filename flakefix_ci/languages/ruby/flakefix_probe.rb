# frozen_string_literal: true

# Runs the examples that the plan names, in its order, and records what happens.
require 'json'
require 'flakefix_surroundings'

module Flakefix
  # Taken out of the environment, so that an RSpec which a test starts runs as usual.
  PLAN = (path = ENV.delete('_FLAKEFIX_PLAN')) && JSON.parse(File.read(path, encoding: 'UTF-8'))

  module Probe
    SERVICES = %w[PG Mysql2 Trilogy Redis Mongo].freeze

    class << self
      attr_accessor :queue, :current
      attr_reader :ids

      def start
        @file = File.open(PLAN['records'], 'ab').tap { |file| file.sync = true }
        @owner = Process.pid
        @ids = {}.compare_by_identity
        Surroundings.shift_dates if Surroundings::CLOCKED
        RSpec::Core::Configuration.prepend(Loading)
        RSpec::Core::Runner.prepend(Running)
        RSpec::Core::Reporter.prepend(Reporting)
        RSpec::Core::ExampleGroup.singleton_class.prepend(Ordering)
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

      # RSpec's own ids are positions, which a patch would shift.
      def name_examples
        seen = Hash.new(0)
        RSpec.world.example_groups.flat_map(&:descendants).flat_map(&:examples).each do |example|
          id = "#{relative(example.metadata[:rerun_file_path])}::#{text(example.full_description).strip}"
          ids[example] = (seen[id] += 1) > 1 ? "#{id} (#{seen[id]})" : id
        end
      end

      def describe(example)
        titles = [*groups(example).map(&:description), example.metadata[:description]].map { |each| text(each) }
        { id: ids[example], file: relative(example.metadata[:rerun_file_path]), names: titles,
          description: text(example.full_description).strip, aliases: [example.id, example.location_rerun_argument] }
      end

      def groups(example)
        example.example_group.parent_groups.reverse
      end

      def explain(error)
        inner = error.respond_to?(:all_exceptions) ? error.all_exceptions.first : error
        { name: inner.class.to_s, message: text(inner.message), stack: (inner.backtrace || []).map { |x| text(x) } }
      end

      def begin_example(example)
        write(:start, test: ids[example])
        earlier = ((@runs ||= Hash.new(0))[ids[example]] += 1) - 1
        srand(PLAN['seed'] + earlier) if PLAN['seed']
        draw_bytes(PLAN['secureSeed'] && Random.new(PLAN['secureSeed'] + earlier))
        return unless ids[example] == PLAN['target']

        watch_lines if PLAN['lines']
        watch_uses if Surroundings::WATCHED
      end

      def end_example(example)
        result = example.execution_result
        @trace&.disable
        write(:lines, lines: @lines.map { |path, lines| [relative(path), lines.keys] }) if @trace
        write(:uses, uses: uses) if @seed
        @trace = @seed = nil
        write(:result, test: ids[example], status: result.status, seconds: result.run_time || 0,
                       error: result.exception && explain(result.exception))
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

  module Loading
    def load_spec_files
      Probe.write(:session)
      self.files_to_run = files_to_run.select { |path| PLAN['files'].include?(Probe.relative(path)) } if PLAN['files']
      super
      # One file that does not load would stop the rest, and so would a test that fails before the target.
      RSpec.world.wants_to_quit = false
      force(fail_fast: false)
    end

    private

    def load_file_handling_errors(method, file)
      Probe.write(:loading, file: method == :load ? Probe.relative(file) : Probe.text(file))
      super
    ensure
      Probe.write(:loading)
    end
  end

  module Running
    def run_specs(groups)
      # RSpec's own handler would wait for a hung example. A plain Interrupt ends it, and runs the after hooks.
      trap('INT', 'DEFAULT')
      Probe.name_examples
      examples = RSpec.world.example_groups.flat_map(&:descendants).flat_map(&:filtered_examples)
      if PLAN['collect']
        examples.each { |example| Probe.write(:case, Probe.describe(example)) }
        return 0
      end
      by_id = examples.to_h { |example| [Probe.ids[example], example] }
      chosen = PLAN['order'] ? by_id.values_at(*PLAN['order']).compact : examples
      if PLAN['shuffle']
        RSpec.world.filtered_examples.each_value { |list| list.replace(list & chosen) }
        return super
      end
      super(chosen.chunk { |example| Probe.groups(example).first }.map { |group, part| Visit.new(group, part) })
    end
  end

  # One stay in a group. Its context hooks run once for all the examples that follow each other there.
  Visit = Struct.new(:group, :examples) do
    def descendants
      [self]
    end

    def filtered_examples
      examples
    end

    def run(reporter)
      Probe.queue = examples
      group.run(reporter)
    end
  end

  module Ordering
    # Child groups are visited by run_examples, between the group's own examples.
    class NoChildren
      def order(items)
        items.grep(RSpec::Core::Example)
      end
    end

    def ordering_strategy
      Probe.queue ? NoChildren.new : super
    end

    def filtered_examples
      Probe.current&.example_group.equal?(self) ? [Probe.current] : super
    end

    def run_examples(reporter)
      return super unless Probe.queue

      depth = parent_groups.size
      Probe.queue.chunk { |example| Probe.groups(example)[depth] || self }.to_a.map do |group, part|
        next Visit.new(group, part).run(reporter) unless group.equal?(self)

        part.map do |example|
          example.instance_variable_set(:@exception, nil) # it may be on its second run
          example.execution_result.exception = nil
          Probe.current = example
          super(reporter).tap { Probe.current = nil }
        end.all?
      end.all?
    end
  end

  module Reporting
    def example_started(example)
      super
      Probe.begin_example(example)
    end

    def example_finished(example)
      Probe.end_example(example)
      super
    end

    def notify_non_example_exception(error, context)
      Probe.write(:error, context: Probe.text(context), error: Probe.explain(error))
      super
    end
  end

  Probe.start if PLAN
end

# frozen_string_literal: true

# Runs the Minitest tests that the plan names, in its order.
# It is loaded before Bundler, so it waits for the project to load Minitest, and requires nothing until then.
module Flakefix
  module Suites
    Case = Struct.new(:id, :file, :line, :suite, :name)

    class << self
      def run(reporter, options)
        require_relative 'flakefix_probe'
        Probe.start
        Probe.write(:session)
        cases = find(options)
        return cases.each { |each| Probe.write(:case, describe(each)) } if PLAN['collect']

        forked = Forks.serve(options[:seed], Minitest.parallel_executor.instance_variable_get(:@pool))
        cases = cases.to_h { |each| [each.id, each] }.values_at(*PLAN['order']).compact if PLAN['order']
        cases.chunk(&:suite).each do |suite, part|
          around(suite, reporter) { part.each { |each| run_one(each) } }
        end
      ensure
        after_run if forked
      end

      private

      # Minitest skips these hooks in a fork.
      def after_run
        hooks = Minitest.class_variable_get(:@@after_run)
        hooks.pop.call until hooks.empty?
      end

      # In the order of the sources, since Minitest's own is random.
      def find(options)
        wanted = options[:include] || options[:filter]
        cases = Minitest::Runnable.runnables.flat_map do |suite|
          names = suite.runnable_methods.reject do |name|
            (wanted && !matches?(wanted, suite, name)) || matches?(options[:exclude], suite, name)
          end
          names.map { |name| locate(suite, name) }
        end
        cases.sort_by { |each| [each.file, each.suite.name.to_s, each.line, each.name] }.uniq(&:id)
      end

      def matches?(filter, suite, name)
        filter = Regexp.new(filter[1..-2]) if filter.is_a?(String) && filter.match?(%r{\A/.*/\z})
        filter === name || filter === "#{suite.name}##{name}"
      end

      def locate(suite, name)
        path, line = suite.instance_method(name).source_location
        file = Probe.relative(path.to_s)
        Case.new("#{file}::#{Probe.text("#{suite.name}##{name}")}", file, line.to_i, suite, name)
      end

      def describe(test)
        names = [test.suite.name, test.name].map { |each| Probe.text(each) }
        place = File.expand_path(test.file, PLAN['root']).delete_prefix("#{PLAN['folder']}/")
        { id: test.id, file: test.file, names: names, description: names.join('#'),
          aliases: ["#{place}:#{test.line}", names.join('#'), names.last] }
      end

      # minitest-hooks runs a class's `before_all` from there.
      def around(suite, reporter, &block)
        suite.respond_to?(:with_info_handler) ? suite.with_info_handler(reporter, &block) : yield
      end

      def run_one(test)
        Probe.begin_test(test.id)
        result = test.suite.new(test.name).run
        status = result.skipped? ? :skipped : result.passed? ? :passed : :failed
        error = result.failure.respond_to?(:error) ? result.failure.error : result.failure
        Probe.end_test(test.id, status, result.time, error)
      end
    end

    # The second name is Minitest 6's.
    %i[__run run_all_suites].each do |name|
      define_method(name) do |reporter, options|
        ENV.key?('_FLAKEFIX_PLAN') ? Suites.run(reporter, options) : super(reporter, options)
      end
    end
  end

  name_of = Module.instance_method(:name)
  TracePoint.new(:class) do |point|
    next unless name_of.bind(point.self).call == 'Minitest'

    point.disable
    point.self.singleton_class.prepend(Suites)
  end.enable
end

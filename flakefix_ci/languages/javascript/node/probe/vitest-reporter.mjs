import { fileURLToPath } from 'node:url';
import trial from './trial.cjs';

const { plan, emit, fromRoot, describeError, chooseFiles } = trial;

class Sequencer {
  shard(files) {
    return files;
  }

  sort(files) {
    return chooseFiles(files, (each) => each.moduleId);
  }
}

/** Only this process has the source maps, so it supplies the stack. */
function mapped(error) {
  const frames = error.stacks?.map(({ file, line, column }) => `    at ${file}:${line}:${column}`);
  return { ...describeError(error), ...(frames?.length && { stack: frames.join('\n') }), diff: error.diff };
}

function refusal({ browser, runner }) {
  return browser?.enabled ? 'browser mode' : runner ? 'a `runner` of its own' : undefined;
}

export default class Reporter {
  onInit(vitest) {
    const configs = vitest.projects.map((project) => project.config);
    const shared = configs.some((each) => each.isolate === false || each.poolOptions?.[each.pool]?.isolate === false);
    emit('session', { shared, unsupported: configs.map(refusal).find(Boolean) });
    for (const config of new Set([vitest.config, ...configs])) {
      Object.assign(config, { bail: 0, fileParallelism: false, maxWorkers: 1, minWorkers: 1, passWithNoTests: true });
      Object.assign(config.sequence, { sequencer: Sequencer, shuffle: plan.shuffle !== null, seed: plan.shuffle ?? 0 });
      config.runner = fileURLToPath(new URL('./vitest-runner.mjs', import.meta.url));
    }
    for (const project of vitest.projects) {
      const glob = project.globTestFiles.bind(project);
      project.globTestFiles = async (filters) => {
        const { testFiles, ...rest } = await glob(filters);
        return { ...rest, testFiles: chooseFiles(testFiles, (file) => file), typecheckTestFiles: [] };
      };
    }
  }

  onTestCaseResult(test) {
    const { errors } = test.result();
    if (errors?.length) emit('stacks', { task: test.id, errors: errors.map(mapped) });
  }

  onTestRunEnd(modules, unhandled) {
    for (const module of modules) {
      for (const suite of [module, ...module.children.allSuites()]) {
        for (const error of suite.errors()) {
          emit('stacks', { task: suite.id, errors: [mapped(error)] });
          emit('error', { file: fromRoot(module.moduleId), error: mapped(error), task: suite.id });
        }
      }
    }
    // Vitest names the file that was running at the time, which is often not the one at fault.
    for (const error of unhandled) emit('error', { error: mapped(error) });
  }
}
